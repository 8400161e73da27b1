"""Data to train on: the two reference sets, and tables from files.

reference.py  iris and rules
rows.py       a file as rows of cells, by whichever separator fits
header.py     which row is the header
footer.py     which rows are totals
layout.py     the rows as named columns
cells.py      what one cell means: missing, a number in either notation, or a label
kinds.py      whether a column holds measurements or labels
column.py     one column as numbers or as labels
table.py      Table and read_table
"""

from .reference import IRIS_CLASSES, IRIS_COLUMNS, RULES_COLUMNS, iris, rules
from .table import Table, read_table

__all__ = ["IRIS_CLASSES", "IRIS_COLUMNS", "RULES_COLUMNS", "Table", "iris", "read_table", "rules"]
