"""fit: batches, epochs and history around one step, which may be compiled.

rows.py         the data, checked, and its batches
job.py          what to train on what, checked; the step itself
fit.py          epochs, callbacks, and what happens when a step goes wrong
backends.py     the step as it is written, or traced; and which to use
native_loop.py  a loop over batches in machine code, around the traced step
validation.py   scoring on other rows after each epoch, and the best weights
history.py      the curves of a run, and their picture
progress.py     the progress bar
"""
