"""Optional dependencies, imported only when they are needed."""

from __future__ import annotations

import importlib
from typing import Any


def optional(module: str, extra: str) -> Any:
    """The module, or an ImportError that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}. In your clone of tinygrad_bp, run: "
            f'pip install ".[{extra}]"'
        ) from error
