"""Tools for looking at a graph. They run the engine's own sweep and rules, and change no `.grad`.

record.py    one backward pass, written down; labels.py makes users' labels safe to show
formulas.py  an operation and its rule as text, derived by tracing them
explain.py   the pass, step by step
find_nan.py  where a NaN or an infinity began; nan_reports.py puts that into words

draw.py      the graph as a picture: view.py chooses its boxes, and picture.py has them drawn
stepper/     the same as a page that steps through both passes
neurons.py   dense layers as neurons and weights

trial.py     one batch through a model, which it leaves as it was
layers.py    the layers of that model, as the graph shows them; curves.py finds the activations
diagnose.py  the health of each layer; mistakes.py has beginners' slips, scales.py unscaled inputs
"""
