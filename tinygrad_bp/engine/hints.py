"""What to say when a call is PyTorch's, or is NumPy's but one that Values do not take."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

_KEYWORDS = {
    "dim": "axis",
    "dims": "axes",
    "keepdim": "keepdims",
    "unbiased": "ddof",
}
ATTRIBUTES = {
    "view": "v.reshape(...)",
    "unsqueeze": "np.expand_dims(v, axis), or v[:, None]",
    "permute": "v.transpose(...)",
    "t": "v.T",
    "dim": "v.ndim",
    "numel": "v.size",
    "clone": "v.copy()",
    "contiguous": "nothing: it is never needed",
    "expand": "np.broadcast_to(v, shape)",
    "clamp": "v.clip(low, high)",
    "pow": "v ** p",
    "mm": "a @ b",
    "matmul": "a @ b",
    "norm": "np.linalg.norm(v)",
    "gather": "np.take_along_axis(v, indices, axis)",
    "masked_fill": "np.where(mask, x, v)",
    "chunk": "np.array_split(v, n, axis)",
    "float": "v.astype(np.float32)",
    "double": "v.astype(np.float64)",
    "to": "v.astype(dtype); there is only the CPU",
    "cpu": "nothing: there is only the CPU",
    "requires_grad_": "v.requires_grad = True",
    "sort": "np.sort(v), since a Value cannot be changed in place",
}


def missing_attribute(name: str) -> property:
    def refuse(self: Any) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} has no .{name}; write {ATTRIBUTES[name]}")

    return property(refuse)


def refuse_pytorchs_keywords(name: str, keywords: Mapping[str, Any]) -> None:
    for keyword in _KEYWORDS.keys() & keywords.keys():
        raise TypeError(
            f"{name} has no {keyword}=, which is PyTorch's word. Values follow NumPy: "
            f"write {_KEYWORDS[keyword]}="
        ) from None
