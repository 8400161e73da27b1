"""fit: batches, epochs and history around one step, which may be compiled.

job.py          what to train on what, checked; the step itself
fit.py          epochs, callbacks, and what happens when a step goes wrong
backends.py     the step as it is written, or traced; and which to use
native_loop.py  a loop over batches in machine code, around the traced step
progress.py     the progress bar
"""
