"""Attention: each place of one sequence takes a weighted mean of the places of another."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..engine.op import Array
from ..engine.operations.selecting import keep
from ..engine.operations.shapes import as_array
from ..engine.value import Value
from .batch import check_batch_is_second
from .layers import Linear, as_value, check_probability, check_sizes, dropout, linear, uniform
from .module import Module


class MultiheadAttention(Module):
    """softmax(Q Kᵀ / √d) V, for several heads that each see a share of the features.

    >>> x = np.ones((2, 5, 8))
    >>> output, weights = MultiheadAttention(8, 2, batch_first=True)(x, x, x, is_causal=True)
    >>> output.shape, weights.data[0, 1]
    ((2, 5, 8), array([0.5, 0.5, 0. , 0. , 0. ]))
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: bool = False,
        dtype: Any = np.float64,
    ) -> None:
        check_sizes("MultiheadAttention", embed_dim, num_heads)
        check_probability("the dropout of MultiheadAttention", dropout)
        if embed_dim % num_heads:
            raise ValueError(
                f"MultiheadAttention cannot share {embed_dim} features among {num_heads} heads"
            )
        self.embed_dim, self.num_heads = embed_dim, num_heads
        self.dropout, self.batch_first = dropout, batch_first
        # The matrices for the query, the key and the value, one below the other.
        bound = math.sqrt(6 / (4 * embed_dim))  # Xavier's, for that whole matrix
        self.in_proj_weight = uniform(bound, (3 * embed_dim, embed_dim), dtype)
        self.in_proj_bias = Value(np.zeros(3 * embed_dim), dtype=dtype) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, dtype=dtype)
        if self.out_proj.bias is not None:
            self.out_proj.bias.data = 0

    def forward(
        self,
        query: Array,
        key: Array,
        value: Array,
        key_padding_mask: Array = None,
        need_weights: bool = True,
        attn_mask: Array = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Value, Value | None]:
        """The output, and how much each query looked at each key. A mask's True forbids that."""
        inputs = [as_value(x) for x in (query, key, value)]
        self._check(*inputs)
        is_swapped = not self.batch_first and inputs[0].ndim == 3
        if is_swapped:
            check_batch_is_second(self._title(), inputs[0])
        q, k, v = (
            self._heads(x.swapaxes(0, 1) if is_swapped else x, part)
            for part, x in enumerate(inputs)
        )
        scores = (q / math.sqrt(q.shape[-1])) @ k.mT  # (batch, heads, queries, keys)

        penalties = self._penalties(scores, key_padding_mask, attn_mask, is_causal)
        if key_padding_mask is None and attn_mask is None:
            weights = (scores + penalties if is_causal else scores).softmax()
        else:  # a query that may look nowhere gets weights of 0, and not 0 / 0
            can_look = (penalties != -np.inf).any(axis=-1, keepdims=True)
            weights = (scores + keep(penalties, can_look)).softmax() * can_look
        weights = dropout(weights, self.dropout) if self.training else weights

        found = (weights @ v).swapaxes(-2, -3)
        output = self.out_proj(found.reshape(*found.shape[:-2], self.embed_dim))
        output = output.swapaxes(0, 1) if is_swapped else output
        if not need_weights:
            return output, None
        return output, weights.mean(axis=-3) if average_attn_weights else weights

    def _heads(self, x: Value, part: int) -> Array:
        """The queries (part 0), the keys or the values, as (batch, heads, places, features)."""
        rows, bias = slice(part * self.embed_dim, (part + 1) * self.embed_dim), self.in_proj_bias
        y = linear(x, self.in_proj_weight[rows], None if bias is None else bias[rows])
        shares = (self.num_heads, self.embed_dim // self.num_heads)
        return y.reshape(*x.shape[:-1], *shares).swapaxes(-2, -3)

    def _penalties(self, scores: Value, padding: Array, mask: Array, is_causal: bool) -> Array:
        """What to add to the scores: -inf where a query may not look."""
        *batch, heads, queries, keys = scores.shape

        def penalty(name: str, given: Array, *shapes: tuple[int, ...]) -> Array:
            given = as_array(given)
            if given.shape not in shapes or given.dtype.kind not in "bf":
                raise ValueError(
                    f"{self._title()} got {name} of {given.dtype} and shape {given.shape}, but "
                    f"takes booleans or floats of shape {' or '.join(map(str, shapes))}"
                )
            return (np.where(given, -np.inf, 0) if given.dtype == bool else given).astype(
                scores.dtype
            )

        total = np.zeros((queries, keys), scores.dtype)
        if is_causal:
            total[~np.tri(queries, keys, dtype=bool)] = -np.inf
        if mask is not None:
            for_each_head = (math.prod(batch) * heads, queries, keys)
            mask = penalty("attn_mask", mask, (queries, keys), for_each_head)
            total = total + (mask if mask.ndim == 2 else mask.reshape(scores.shape))
        if padding is not None:
            padding = penalty("key_padding_mask", padding, (*batch, keys))
            total = total + padding.reshape(*batch, 1, 1, keys)
        return total

    def _check(self, query: Value, key: Value, value: Value) -> None:
        batch = slice(0, query.ndim - 2) if self.batch_first else slice(1, query.ndim - 1)
        if not (
            query.ndim == key.ndim in (2, 3)
            and key.shape == value.shape
            and query.shape[batch] == key.shape[batch]
            and query.shape[-1] == key.shape[-1] == self.embed_dim
        ):
            order = "batch, places" if self.batch_first else "places, batch"
            raise ValueError(
                f"{self._title()} got a query, a key and a value of shapes {query.shape}, "
                f"{key.shape} and {value.shape}, but takes ({order}, {self.embed_dim}), with as "
                "many keys as values"
            )

    def _title(self) -> str:
        return f"{type(self).__name__}({self.embed_dim}, {self.num_heads})"
