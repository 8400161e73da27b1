"""Tools for looking at a graph. They run the engine's own sweep and rules, and change no `.grad`.

record.py    one backward pass, written down
formulas.py  an operation and its rule as text, derived by tracing them
explain.py   the pass, step by step
draw.py      the graph as a picture, and as a page that steps through both passes
find_nan.py  where a NaN or an infinity began
layers.py    the layers of a model, as its graph shows them
diagnose.py  the health of a model, layer by layer
"""
