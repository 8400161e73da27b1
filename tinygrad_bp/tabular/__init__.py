"""From a table to a saved model and its predictions. The command is a thin layer over this.

columns.py   which columns to learn from, and each as numbers for a network
matching.py  finding those columns in a new table
model.py     a trained network with its columns and classes: predicting, saving, loading
recipe.py    training a network on encoded rows, and the defaults for that
splitting.py which rows are held back for the score
training.py  training on a table, and scoring
plots.py     pictures of a result
"""

from .columns import as_arrays
from .model import Predictions, TableModel
from .plots import draw_confusion, save_plots
from .training import Result, reference_table, train

__all__ = [
    "Predictions",
    "Result",
    "TableModel",
    "as_arrays",
    "draw_confusion",
    "reference_table",
    "save_plots",
    "train",
]
