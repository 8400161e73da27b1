"""Reverse-mode automatic differentiation. The core is three files, to be read in this order:

    op.py           an operation and its derivative
    value.py        a number that remembers how it was computed
    sweep.py        the chain rule, applied to that graph

Then come what is built on it:

    operations/     each operation beside its derivative
    arraylike.py    how `a * b` and `np.exp(a)` find their operation, with numpy_api.py
    derivatives.py  grad, vjp and jvp, with recalling.py and trees.py
    vmap.py         many samples at once, with batching.py; jacobians.py builds on it
    gradcheck.py    derivatives against finite differences, with differences.py and rehearsing.py

The core calls the rest for what is not autodiff, and a first reading can skip it:

    declaring.py    the kinds of operation; guard.py checks users' ones
    forward.py      keeping the numbers of the forward pass safe, with storage.py
    shortcut.py     the same for one input, and for a layer, faster
    lending.py      `.data` and `.grad`
    converting.py   from numbers to Values and back; copying.py pickles them
    assigning.py    `p -= step`
    detour.py       partial gradients: masking.py and pieces.py
    logits.py       an exact loss behind a saturated sigmoid
    standins.py     what a tracer needs, with tracing.py
    recording.py, randomness.py, containers.py, frames.py, hints.py
"""

# Value is put together from files that refer back to it, so it has to be the first to load.
from . import value as value
