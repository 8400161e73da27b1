"""Data to train on: three built-in sets, and tables from files.

reference.py  iris, rules and digits
rows.py       a file as rows of cells, by whichever separator fits
header.py     which row is the header
footer.py     which rows are totals
layout.py     the rows as named columns
cells.py      what one cell means: missing, a number in either notation, or a label
kinds.py      whether a column holds measurements or labels
column.py     one column as numbers or as labels
table.py      Table and read_table
frames.py     a pandas frame as a Table
"""

from .reference import IRIS_CLASSES, IRIS_COLUMNS, RULES_COLUMNS, digits, iris, rules
from .table import Table, read_table

__all__ = [
    "IRIS_CLASSES",
    "IRIS_COLUMNS",
    "RULES_COLUMNS",
    "Table",
    "digits",
    "iris",
    "read_table",
    "rules",
]
