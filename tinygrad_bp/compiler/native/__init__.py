"""A listing as machine code, through LLVM. Nothing here is written for a particular network.

ir.py          writing LLVM's assembly language: typed registers, vectors and loops
elementary.py  exp, log and tanh as vector arithmetic
pointwise.py   each elementwise primitive on registers
tensors.py     arrays in memory, and arrays that are only a formula of their index
views.py       reshaping and indexing as arithmetic on indices
kernels.py     the loop nest that fills one array
blas.py        large matrix products, as calls of BLAS
fusion.py      which arrays of a listing are stored, and which updates happen in place
lowering.py    each primitive as a tensor or a kernel
pieces.py      a long listing as pieces that repeat
table.py       those pieces as a table of calls, and the memory between them
library.py     the kernels that have been compiled, with machine.py
batches.py     a kernel that runs a training step on batch after batch
entry.py       the built-in function through which Python calls a table
"""
