"""Reverse-mode automatic differentiation. Read it in this order:

    op.py          what an operation is
    operations/    each operation beside its derivative
    arraylike.py   `a * b` and `np.exp(a)` turn into operations (tables in numpy_api.py)
    sweep.py       the chain rule, applied to a graph
    value.py       the number that remembers where it came from
    derivatives.py grad, jacobian, hessian
    gradcheck.py   derivatives against finite differences

The sweep leans on broadcasting.py and masking.py, and Value on holder.py, storage.py,
recording.py, assigning.py and logits.py.
"""
