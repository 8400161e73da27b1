"""Turning the code that runs eagerly into a flat program, and that into source or machine code.

The compiler knows no calculus, no layer and no optimizer: only the primitives that a step ran.

    listing.py     a program as a list of instructions
    primitives.py  the few operations that a listing consists of
    simplify.py    rewrites, applied as each instruction is recorded
    tracer.py      stand-ins for arrays, which record instructions
    reach.py       what a traced function can reach, and watch.py: whether it changed
    capture.py     tracing a function together with the parameters that it uses and updates
    source.py      a listing as NumPy source, with expressions.py and naming.py
    program.py     trace and Program
    native/        a listing as machine code
"""
