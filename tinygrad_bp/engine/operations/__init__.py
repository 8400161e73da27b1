"""The built-in operations, by family. In a rule, `g` is the upstream gradient and `out` the output.

These hold the primitives, and are the ones to read first:

    elementwise.py  selecting.py  queries.py   on each element
    shapes.py  indexing.py                     moving elements about
    windows.py                                 sliding windows
    reductions.py  prod.py  softmax.py         along axes
    products.py                                matrix products

These are the rest of NumPy, mostly composed of those:

    elementary.py  special.py  arranging.py  ordering.py  updating.py  tensor_products.py
    linalg.py  decompositions.py  norms.py  normal.py

No rule undoes broadcasting: the sweep does that once, for all of them. Each formula is chosen so
that it neither overflows nor cancels on the way to a result that a float can hold.
"""
