"""The way from Python into machine code: a built-in function that takes arrays and makes new ones.

A call through ctypes, and a `np.empty` for each result, would take longer than a small step itself.
So this one function is written against the C interfaces of Python and NumPy. It is compiled once,
and a description in memory tells it what a program takes, gives and calls.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...engine.op import Array, Shape
from .ir import Unsupported
from .machine import MachineCode

# A kernel is `i1 @kernel(ptr %bases, ptr %operands)`, and returns false if a check fails. An
# operand is a number of bytes from one of the bases: these three, the inputs, and the outputs.
KERNELS_OWN, BETWEEN_KERNELS, CONSTANTS, FIRST_INPUT = range(4)
BASE_BITS = 24  # an operand is `offset << BASE_BITS | base`

_WORTH_RELEASING_THE_GIL = 20e-6  # seconds
_MOST_KEPT = 256 << 20  # bytes of working memory, between calls


class Form(NamedTuple):
    """What a program takes or gives in one place: an ndarray, a NumPy scalar or a Python float."""

    type: type
    shape: Shape
    dtype: np.dtype[Any]

    @staticmethod
    def of(like: Array, is_float: bool = False) -> Form:
        kind = np.ndarray if like.shape else float if is_float else like.dtype.type
        return Form(kind, like.shape, like.dtype)

    def fits(self, x: Array) -> bool:
        if self.type is float:
            return type(x) is float
        return isinstance(x, np.ndarray | np.generic) and (x.shape, x.dtype) == self[1:]

    def plain(self, x: Array) -> Array:
        """Something that fits, just as machine code expects it."""
        return np.ascontiguousarray(x).view(self.dtype) if self.shape else self.type(x)


# `%item` describes an input or an output. The fields of an ndarray are those of NumPy's
# PyArrayObject, after Python's header. A scalar's number comes straight after that header.
_ASSEMBLY = """
%head = type [{head} x i8]
; data, nd, dimensions, strides, base, descr, flags
%ndarray = type {{ %head, ptr, i32, ptr, ptr, ptr, ptr, i32 }}
%item = type {{ ptr, ptr, i64, ptr, i64 }} ; type, dtype, axes, lengths, place of a scalar result
%program = type {{ i64, i64, i64, i64, i64, ptr, ptr, i64, [0 x %item] }}

define internal ptr @data_of(ptr %array) alwaysinline {{
  %at = getelementptr %ndarray, ptr %array, i64 0, i32 1
  %data = load ptr, ptr %at
  ret ptr %data
}}

; Where the numbers of an argument are, or null if it is not what the item describes.
define internal ptr @numbers_of(ptr %x, ptr %item_at) {{
start:
  %item = load %item, ptr %item_at
  %type = extractvalue %item %item, 0
  %dtype = extractvalue %item %item, 1
  %axes = extractvalue %item %item, 2
  %lengths = extractvalue %item %item, 3
  %after_head = getelementptr %head, ptr %x, i64 1
  %type_at = getelementptr ptr, ptr %after_head, i64 -1
  %its_type = load ptr, ptr %type_at
  %is_of_type = icmp eq ptr %its_type, %type
  br i1 %is_of_type, label %typed, label %refuse
typed:
  %is_scalar = icmp eq i64 %axes, 0
  br i1 %is_scalar, label %scalar, label %array
scalar:
  ret ptr %after_head
array:
  %a = load %ndarray, ptr %x
  %data = extractvalue %ndarray %a, 1
  %nd = extractvalue %ndarray %a, 2
  %dims = extractvalue %ndarray %a, 3
  %descr = extractvalue %ndarray %a, 6
  %flags = extractvalue %ndarray %a, 7
  %its_axes = zext i32 %nd to i64
  %same_axes = icmp eq i64 %its_axes, %axes
  %same_dtype = icmp eq ptr %descr, %dtype
  %in_c_order = trunc i32 %flags to i1
  %alike = and i1 %same_axes, %same_dtype
  %usable = and i1 %alike, %in_c_order
  br i1 %usable, label %axis, label %refuse
axis:
  %i = phi i64 [0, %array], [%next, %same_length]
  %its_at = getelementptr i64, ptr %dims, i64 %i
  %wanted_at = getelementptr i64, ptr %lengths, i64 %i
  %its = load i64, ptr %its_at
  %wanted = load i64, ptr %wanted_at
  %same = icmp eq i64 %its, %wanted
  br i1 %same, label %same_length, label %refuse
same_length:
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %axes
  br i1 %more, label %axis, label %accept
accept:
  ret ptr %data
refuse:
  ret ptr null
}}

; The table holds, for each call, the kernel, the number of operands and those. A null ends it.
define internal i1 @walk(ptr %bases, ptr %table) {{
start:
  br label %next
next:
  %at = phi ptr [%table, %start], [%after, %call]
  %kernel = load ptr, ptr %at
  %is_end = icmp eq ptr %kernel, null
  br i1 %is_end, label %done, label %call
call:
  %count_at = getelementptr i64, ptr %at, i64 1
  %count = load i64, ptr %count_at
  %operands = getelementptr i64, ptr %at, i64 2
  %after = getelementptr i64, ptr %operands, i64 %count
  %passed = call i1 %kernel(ptr %bases, ptr %operands)
  br i1 %passed, label %next, label %done
done:
  ret i1 %is_end
}}

; The largest block of working memory so far is kept for the next call, since the system would
; fault a new one in page by page. Both functions run with the GIL, so a block has one user.
%memory = type {{ ptr, i64 }} ; its address and its size
@spare = internal global %memory zeroinitializer

define internal %memory @take_block(i64 %size) {{
  %spare = load %memory, ptr @spare
  %room = extractvalue %memory %spare, 1
  %fits = icmp uge i64 %room, %size
  br i1 %fits, label %reuse, label %allocate
reuse:
  store %memory zeroinitializer, ptr @spare
  ret %memory %spare
allocate:
  %address = call ptr {PyMem_RawMalloc}(i64 %size)
  %placed = insertvalue %memory poison, ptr %address, 0
  %new = insertvalue %memory %placed, i64 %size, 1
  ret %memory %new
}}

define internal void @give_back(%memory %used) {{
  %spare = load %memory, ptr @spare
  %room = extractvalue %memory %spare, 1
  %size = extractvalue %memory %used, 1
  %is_larger = icmp ugt i64 %size, %room
  %may_stay = icmp ule i64 %size, {most_kept}
  %stays = and i1 %is_larger, %may_stay
  %kept = select i1 %stays, %memory %used, %memory %spare
  %other = select i1 %stays, %memory %spare, %memory %used
  store %memory %kept, ptr @spare
  %address = extractvalue %memory %other, 0
  call void {PyMem_RawFree}(ptr %address)
  ret void
}}

; A tuple of results; None if an argument or a check is wrong; null if memory runs out.
define ptr @run(ptr %self, ptr %args, i64 %count) {{
start:
  %p = call ptr @data_of(ptr %self)
  {load_fields}
  %items = getelementptr %program, ptr %p, i64 0, i32 8
  %output_items = getelementptr %item, ptr %items, i64 %inputs
  %taken = call %memory @take_block(i64 %size)
  %block = extractvalue %memory %taken, 0
  %has_memory = icmp ne ptr %block, null
  br i1 %has_memory, label %make_tuple, label %no_memory
no_memory:
  %error = call ptr {PyErr_NoMemory}()
  ret ptr null
make_tuple:
  %spare = getelementptr i8, ptr %block, i64 63
  %bases = call ptr @llvm.ptrmask.p0.i64(ptr %spare, i64 -64)
  %own = getelementptr i8, ptr %bases, i64 %own_at
  %between = getelementptr i8, ptr %bases, i64 %between_at
  %base1 = getelementptr ptr, ptr %bases, i64 1
  %base2 = getelementptr ptr, ptr %bases, i64 2
  %input_bases = getelementptr ptr, ptr %bases, i64 3
  %output_bases = getelementptr ptr, ptr %input_bases, i64 %inputs
  store ptr %own, ptr %bases
  store ptr %between, ptr %base1
  store ptr %constants, ptr %base2
  %results = call ptr {PyTuple_New}(i64 %outputs)
  %has_tuple = icmp ne ptr %results, null
  br i1 %has_tuple, label %counting, label %failed
counting:
  %is_complete = icmp eq i64 %count, %inputs
  br i1 %is_complete, label %input, label %refuse

input:
  %i = phi i64 [0, %counting], [%next_i, %take]
  %next_i = add i64 %i, 1
  %has_input = icmp ult i64 %i, %inputs
  br i1 %has_input, label %take, label %output
take:
  %arg_at = getelementptr ptr, ptr %args, i64 %i
  %arg = load ptr, ptr %arg_at
  %input_item = getelementptr %item, ptr %items, i64 %i
  %numbers = call ptr @numbers_of(ptr %arg, ptr %input_item)
  %input_base = getelementptr ptr, ptr %input_bases, i64 %i
  store ptr %numbers, ptr %input_base
  %fits = icmp ne ptr %numbers, null
  br i1 %fits, label %input, label %refuse

output:
  %j = phi i64 [0, %input], [%next_j, %placed]
  %next_j = add i64 %j, 1
  %has_output = icmp ult i64 %j, %outputs
  br i1 %has_output, label %place, label %compute
place:
  %output_at = getelementptr %item, ptr %output_items, i64 %j
  %o = load %item, ptr %output_at
  %type = extractvalue %item %o, 0
  %dtype = extractvalue %item %o, 1
  %axes = extractvalue %item %o, 2
  %lengths = extractvalue %item %o, 3
  %offset = extractvalue %item %o, 4
  %in_block = getelementptr i8, ptr %bases, i64 %offset
  %is_array = icmp ne i64 %axes, 0
  br i1 %is_array, label %allocate, label %placed
allocate:
  call void {Py_IncRef}(ptr %dtype)
  %nd = trunc i64 %axes to i32
  %array = call ptr {NewFromDescr}(ptr %type, ptr %dtype, i32 %nd, ptr %lengths,
                                   ptr null, ptr null, i32 0, ptr null)
  %has_array = icmp ne ptr %array, null
  br i1 %has_array, label %allocated, label %failed
allocated:
  call i32 {PyTuple_SetItem}(ptr %results, i64 %j, ptr %array)
  %in_array = call ptr @data_of(ptr %array)
  br label %placed
placed:
  %where = phi ptr [%in_block, %place], [%in_array, %allocated]
  %output_base = getelementptr ptr, ptr %output_bases, i64 %j
  store ptr %where, ptr %output_base
  br label %output

compute:
  %is_long = icmp ne i64 %releases_gil, 0
  br i1 %is_long, label %without_gil, label %with_gil
without_gil:
  %thread = call ptr {PyEval_SaveThread}()
  %passed_without = call i1 @walk(ptr %bases, ptr %table)
  call void {PyEval_RestoreThread}(ptr %thread)
  br i1 %passed_without, label %scalar, label %refuse
with_gil:
  %passed_with = call i1 @walk(ptr %bases, ptr %table)
  br i1 %passed_with, label %scalar, label %refuse

scalar:
  %k = phi i64 [0, %without_gil], [0, %with_gil], [%next_k, %look], [%next_k, %boxed]
  %next_k = add i64 %k, 1
  %has_more = icmp ult i64 %k, %outputs
  br i1 %has_more, label %look, label %finish
look:
  %scalar_at = getelementptr %item, ptr %output_items, i64 %k
  %s = load %item, ptr %scalar_at
  %scalar_dtype = extractvalue %item %s, 1
  %scalar_axes = extractvalue %item %s, 2
  %scalar_offset = extractvalue %item %s, 4
  %is_scalar = icmp eq i64 %scalar_axes, 0
  br i1 %is_scalar, label %box, label %scalar
box:
  %number = getelementptr i8, ptr %bases, i64 %scalar_offset
  %object = call ptr {Scalar}(ptr %number, ptr %scalar_dtype, ptr null)
  %has_object = icmp ne ptr %object, null
  br i1 %has_object, label %boxed, label %failed
boxed:
  call i32 {PyTuple_SetItem}(ptr %results, i64 %k, ptr %object)
  br label %scalar

refuse:
  call void {Py_DecRef}(ptr %results)
  call void {Py_IncRef}(ptr {none})
  br label %finish
failed:
  call void {Py_DecRef}(ptr %results)
  br label %finish
finish:
  %answer = phi ptr [%results, %scalar], [{none}, %refuse], [null, %failed]
  call void @give_back(%memory %taken)
  ret ptr %answer
}}
declare ptr @llvm.ptrmask.p0.i64(ptr, i64)
"""
_FIELDS = (
    "inputs",
    "outputs",
    "size",
    "own_at",
    "between_at",
    "constants",
    "table",
    "releases_gil",
)
_OF_PYTHON = (
    "PyMem_RawMalloc", "PyMem_RawFree", "PyErr_NoMemory", "PyTuple_New", "PyTuple_SetItem",
    "Py_IncRef", "Py_DecRef", "PyEval_SaveThread", "PyEval_RestoreThread",
)  # fmt: skip
_OF_NUMPY = {"Scalar": 60, "NewFromDescr": 94}  # places in its table of C functions
_FASTCALL = 0x80  # Python's flag for a function that takes an array of arguments


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _python_function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


@cache
def _entry() -> tuple[_MethodDef, MachineCode]:
    open_capsule = _python_function(
        "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
    )
    capsule = np._core.multiarray._ARRAY_API  # type: ignore[attr-defined]
    table = ctypes.cast(open_capsule(capsule, None), ctypes.POINTER(ctypes.c_void_p))
    if (
        ctypes.PYFUNCTYPE(ctypes.c_uint)(table[0])() >> 24 != 2
        or ctypes.sizeof(ctypes.c_void_p) != 8
    ):
        raise Unsupported("this NumPy, whose C interface is not version 2 with 64 bits,")
    addresses = {name: table[place] for name, place in _OF_NUMPY.items()} | {"none": id(None)}
    for name in _OF_PYTHON:
        addresses[name] = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value
    loads = [
        f"%{name}.at = getelementptr %program, ptr %p, i64 0, i32 {i}\n"
        f"  %{name} = load {'ptr' if name in ('constants', 'table') else 'i64'}, ptr %{name}.at"
        for i, name in enumerate(_FIELDS)
    ]
    machine = MachineCode(
        _ASSEMBLY.format(
            head=object.__basicsize__,
            most_kept=_MOST_KEPT,
            load_fields="\n  ".join(loads),
            **{name: f"inttoptr (i64 {address} to ptr)" for name, address in addresses.items()},
        ),
        ["run"],
    )
    return _MethodDef(b"machine_code", machine.addresses[0], _FASTCALL, None), machine


class _Description(np.ndarray[Any, Any]):
    """A `%program` in memory. It keeps alive all that it points to."""

    holds: Any


def builtin(
    inputs: Sequence[Form],
    outputs: Sequence[Form],
    table: Sequence[int],
    constants: Array,
    own: int,
    between: int,
    seconds: float,
    kernels: Any,
) -> Callable[..., tuple[Array, ...] | None]:
    """The function that walks the table. `own` and `between` are the bytes behind those bases.

    Each call has memory of its own, so that several threads can call it at once.
    """
    forms, entry = [*inputs, *outputs], _entry()
    calls = np.array([*table, 0], np.uint64)
    lengths = np.array([n for form in forms for n in form.shape], np.int64)
    scalars_at = 8 * (FIRST_INPUT + len(forms))
    own_at = -(-(scalars_at + 8 * len(outputs)) // 64) * 64
    words = [len(inputs), len(outputs), own_at + own + between + 64, own_at, own_at + own]
    words += [constants.ctypes.data, calls.ctypes.data, seconds > _WORTH_RELEASING_THE_GIL]
    lengths_at = lengths.ctypes.data
    for i, (kind, shape, dtype) in enumerate(forms, -len(inputs)):
        words += [id(kind), id(dtype), len(shape), lengths_at, scalars_at + 8 * max(i, 0)]
        lengths_at += 8 * len(shape)
    description = np.array(words, np.uint64).view(_Description)
    description.holds = forms, calls, lengths, constants, kernels, entry
    new_function = _python_function(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    return new_function(ctypes.addressof(entry[0]), description, None)  # type: ignore[no-any-return]
