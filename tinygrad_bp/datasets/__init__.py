"""Data to train on."""

from .reference import IRIS_CLASSES, IRIS_COLUMNS, RULES_COLUMNS, iris, rules

__all__ = ["IRIS_CLASSES", "IRIS_COLUMNS", "RULES_COLUMNS", "iris", "rules"]
