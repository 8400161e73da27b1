"""An ndarray's operators, methods and NumPy protocols, each passed on to an operation."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .declaring import BUILT_IN
from .frames import is_of_pandas
from .hints import ATTRIBUTES, missing_attribute, refuse_pytorchs_keywords
from .numpy_api import FUNCTIONS, implementation_of
from .op import Array, Op, Operand, Options, Shape
from .operations import (
    arranging,
    elementary,
    elementwise,
    indexing,
    products,
    queries,
    selecting,
    shapes,
)
from .operations import norms as norms
from .operations import softmax as softmaxes
from .operations import special as special
from .operations import tensor_products as tensor_products
from .operations.indexing import SHAPED
from .operations.updating import At

# These take more than the array, or are an operator already.
_NOT_METHODS: tuple[Op, ...] = (
    elementwise.astype_op,
    selecting.keep,
    elementwise.identity,
    elementwise.negative,
)
_NOT_METHODS += (special.erf, special.erfc, special.gammaln, special.digamma)  # or need SciPy


def _operator(op: Op) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._binary(op, self, other)


def _reflected(op: Op) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._binary(op, other, self)


def _method(op: Op) -> Callable[[Any], Any]:
    return lambda self: self._unary(op)


def _like(function: Any) -> Callable[..., Any]:
    """A method that is NumPy's function with the array as its first argument."""
    implementation = FUNCTIONS.get(function, function)

    def method(self: ArrayLike, *args: Any, **kwargs: Any) -> Array:
        try:
            return implementation(self, *args, **kwargs)
        except TypeError as error:
            if not _is_about_arguments(error):
                raise
        return self.__array_function__(function, (), (self, *args), kwargs)  # which says why

    return method


def _is_about_arguments(error: TypeError) -> bool:
    """Whether the call itself failed, for an argument that we lack, and nothing inside of it."""
    return error.__traceback__ is None or error.__traceback__.tb_next is None


def _query(op: Op) -> Callable[[Any, Any], Any]:
    def compare(self: Any, other: Any) -> Any:
        numeric = isinstance(other, (int, float, *SHAPED, list, tuple)) or is_of_pandas(other)
        return op(self, other) if numeric else NotImplemented

    return compare


class ArrayLike(Operand):
    """What Values, tracers and masked gradients share: they look like the array in `_data`."""

    __slots__ = ()
    __pandas_priority__ = 5000  # above a frame's, so that `frame * v` comes here
    _data: Array

    @staticmethod
    def _binary(op: Op, a: Array, b: Array) -> Array:
        return op(a, b)

    def _unary(self, op: Op) -> Array:
        return op(self)

    def _unsupported(self, function: Any, name: str, args: Sequence[Any], kwargs: Options) -> Array:
        """Deal with a NumPy function that is not in the table."""
        raise TypeError(f"a derivative rule cannot pass its gradient to {name}")

    @property
    def shape(self) -> Shape:
        return self._data.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._data.dtype  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self._data.shape)

    @property
    def size(self) -> int:
        return math.prod(self._data.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length and no elements to go through")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (
            self._apply(indexing.index_op, (self,), {"pattern": (i,)}) for i in range(len(self))
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError(
            "a graph cannot record v[...] = x: build the result with v.at[...].set(x), "
            "np.where or np.stack, or change a parameter through v.data[...] = x"
        )

    __add__, __radd__ = _operator(elementwise.add), _reflected(elementwise.add)
    __sub__, __rsub__ = _operator(elementwise.subtract), _reflected(elementwise.subtract)
    __mul__, __rmul__ = _operator(elementwise.multiply), _reflected(elementwise.multiply)
    __truediv__, __rtruediv__ = _operator(elementwise.divide), _reflected(elementwise.divide)
    __pow__, __rpow__ = _operator(elementwise.power), _reflected(elementwise.power)
    __matmul__, __rmatmul__ = _operator(products.matmul), _reflected(products.matmul)
    __mod__, __rmod__ = _operator(elementary.remainder), _reflected(elementary.remainder)
    __floordiv__ = _query(elementary.floor_divide)
    __neg__ = _method(elementwise.negative)
    __pos__ = copy = _method(elementwise.identity)
    __abs__ = _method(elementwise.absolute)

    __lt__, __le__ = _query(queries.less), _query(queries.less_equal)
    __gt__, __ge__ = _query(queries.greater), _query(queries.greater_equal)
    __eq__ = _query(queries.equal)
    __ne__ = _query(queries.not_equal)
    __hash__ = object.__hash__

    __getitem__ = indexing.index
    astype = elementwise.astype
    sum, mean, prod, var, std = map(_like, (np.sum, np.mean, np.prod, np.var, np.std))
    max, min, argmax, argmin = map(_like, (np.max, np.min, np.argmax, np.argmin))
    any, all, cumsum, cumprod = map(_like, (np.any, np.all, np.cumsum, np.cumprod))
    clip, round, dot, argsort = map(_like, (np.clip, np.round, np.dot, np.argsort))
    squeeze, swapaxes, take, repeat = map(_like, (np.squeeze, np.swapaxes, np.take, np.repeat))
    diagonal, trace = map(_like, (np.diagonal, np.trace))
    ravel = flatten = _like(np.ravel)
    softmax, log_softmax = _like(softmaxes.softmax), _like(softmaxes.log_softmax)
    logsumexp = _like(softmaxes.logsumexp)
    conj = conjugate = copy
    T, mT = property(shapes.transpose), property(arranging.matrix_transpose)
    real, imag, at = property(copy), property(FUNCTIONS[np.imag]), property(At)

    def __rfloordiv__(self, other: Any) -> Array:
        return elementary.floor_divide(other, self)

    def reshape(self, *shape: Any, order: str = "C") -> Array:
        return shapes.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Array:
        return shapes.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Array:
        """NumPy calls this for `np.exp(v)` and for `array * v`."""
        if method != "__call__":
            name = f"np.{ufunc.__name__}.{method}"
            return self._unsupported(getattr(ufunc, method), name, args, kwargs)
        if ufunc is np.vecdot and kwargs.keys() == {"axis"}:
            return tensor_products.vecdot(*args, **kwargs)
        if kwargs or not (implementation := implementation_of(ufunc)):
            name = ("np." if hasattr(np, ufunc.__name__) else "") + ufunc.__name__
            return self._unsupported(ufunc, name, args, kwargs)
        return implementation(*args)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Array:
        """NumPy calls this for `np.sum(v)` and the other functions that are not elementwise."""
        is_numpys = function.__module__.startswith("numpy")
        implementation = FUNCTIONS.get(function) if is_numpys else function
        if kwargs:  # NumPy's own way of saying that there is none
            kwargs = {k: x for k, x in kwargs.items() if x is not None or k not in ("out", "dtype")}
        if implementation and (function is not np.where or len(args) == 3):
            try:
                return implementation(*args, **kwargs)
            except TypeError as error:
                if not _is_about_arguments(error):
                    raise
                refuse_pytorchs_keywords(function.__name__, kwargs)
                if not is_numpys:
                    raise
        name = f"{function.__module__.replace('numpy', 'np')}.{function.__name__}"
        return self._unsupported(function, name, args, kwargs)

    if TYPE_CHECKING:  # for the methods that are added below

        def __getattr__(self, name: str) -> Any: ...


# Each elementwise operation of one input is also a method, as in `v.tanh()`.
for _op in BUILT_IN:
    if _op.kind == "elementwise" and len(_op.rules) == 1 and _op not in _NOT_METHODS:
        setattr(ArrayLike, _op.name, _method(_op))
for _name in ATTRIBUTES:
    setattr(ArrayLike, _name, missing_attribute(_name))
