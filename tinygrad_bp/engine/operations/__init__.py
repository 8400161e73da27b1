"""The built-in operations, by family. In a rule, `g` is the upstream gradient and `out` the output.

No rule undoes broadcasting: the sweep does that once, for all of them. Each formula is chosen so
that it neither overflows nor cancels on the way to a result that a float can hold.
"""
