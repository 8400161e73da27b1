"""Turning the code that runs eagerly into a flat program, and that into source or machine code.

The compiler knows no calculus, no layer and no optimizer: only the primitives that a step ran.

From a function to a listing:

    listing.py     a program as a list of instructions, of the few operations in primitives.py
    tracer.py      stand-ins for arrays, which write on the tape of tape.py, through simplify.py
    capture.py     tracing a function with the state that it uses, which lives in slots.py
    reach.py       what else it can read, going by the names of mentions.py
    watch.py       whether any of that has changed; effects.py refuses a function that changes it

From a listing to something that runs:

    source.py      as NumPy source, with expressions.py and naming.py
    native/        as machine code
    backends.py    either as a function from arrays to arrays, and which of the two is faster

For users:

    program.py     trace and Program
    jit.py         jit: which program a call takes, and when to make another
    calls.py       one such program with its checks, from arguments.py to results.py
    through.py     a gradient through a jitted call
"""
