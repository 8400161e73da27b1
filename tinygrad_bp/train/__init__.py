"""fit, and the three ways in which it can run the same step.

job.py       what to train on what, checked; the step itself
eager.py     the step, run as it is written
traced.py    the step as a listing, and run as generated NumPy
native.py    the listing run as machine code, inside the loop of native_loop.py
choice.py    which of the three to use
fit.py       epochs, history and callbacks
progress.py  the progress bar
"""
