"""save and load: a state as an .npz file of plain arrays, with a format version and no pickle."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from ..engine.op import Array
from ..engine.storage import as_numbers
from ..files import Path, replacing

FORMAT_VERSION = 1
_VERSION_KEY = "__format_version__"
_ESCAPED = {"file": "__file__", "allow_pickle": "__allow_pickle__"}
_UNESCAPED = {escaped: name for name, escaped in _ESCAPED.items()}


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Array]: ...
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


def save(obj: Stateful | dict[Any, Any], path: Path) -> None:
    """Write a module, an optimizer or a dict of Values. A failure leaves an old file whole.

    >>> from tinygrad_bp import nn
    >>> trained, fresh = nn.Linear(2, 3), nn.Linear(2, 3)
    >>> save(trained, "layer.npz")
    >>> load(fresh, "layer.npz")
    >>> bool((fresh.weight == trained.weight).all())
    True
    """
    write_arrays(_stateful(obj, "save").state_dict(), path)


def load(obj: Stateful | dict[Any, Any], path: Path) -> None:
    """Read what `save` wrote into such an object. If it does not fit, nothing changes."""
    target, state = _stateful(obj, "load"), read_arrays(path)
    try:
        target.load_state_dict(state)
    except ValueError as error:
        error.args = (f"{os.fspath(path)}: {error}",)
        raise


def _stateful(obj: Any, function: str) -> Stateful:
    if isinstance(obj, dict):
        from .module import Named  # which itself needs this file

        return Named(obj)
    if not (hasattr(obj, "state_dict") or hasattr(obj, "load_state_dict")):
        raise TypeError(
            f"{function}(obj, path) takes a module or an optimizer first, or a dict of Values, "
            f"not {obj!r:.60}"
        )
    return obj  # type: ignore[no-any-return]


def write_arrays(arrays: Mapping[str, Array], path: Path) -> None:
    # np.savez takes the names as keywords, so two of them would clash with its own arguments.
    named = {_ESCAPED.get(name, name): array for name, array in arrays.items()}
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **named, **{_VERSION_KEY: FORMAT_VERSION})


def read_arrays(path: Path) -> dict[str, Array]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                # NumPy reads as far as an array's header says, and may never reach the checksum.
                if spoiled := archive.zip and archive.zip.testzip():
                    raise ValueError(f"the checksum of {spoiled} is wrong")
                arrays = {_UNESCAPED.get(name, name): archive[name] for name in archive.files}
        except Exception as error:  # zipfile, zlib and NumPy each have their own kinds
            raise ValueError(
                f"{os.fspath(path)} is damaged, truncated or not an .npz file ({error})"
            ) from None
    version = np.asarray(arrays.pop(_VERSION_KEY, None)).tolist()
    if version is None:
        raise ValueError(f"{os.fspath(path)} has no format version, so tinygrad_bp did not save it")
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{os.fspath(path)} has format version {version}, and this release reads up to "
            f"version {FORMAT_VERSION}; upgrade tinygrad_bp"
        )
    return arrays


def check_state(state: Mapping[str, Any], like: Mapping[str, Any], owner: str) -> dict[str, Array]:
    """`state` as arrays, if it has exactly the names and shapes of `like`."""
    problems = [f"{name!r} is missing" for name in like if name not in state]
    problems += [f"{name!r} is unexpected" for name in state if name not in like]
    arrays = {}
    for name in [name for name in like if name in state]:
        try:
            array = arrays[name] = as_numbers(state[name])
        except (TypeError, ValueError) as error:
            problems.append(f"{name!r}: {error}")
            continue
        if array.shape != like[name].shape:
            problems.append(f"{name!r} has shape {array.shape}, not {like[name].shape}")
        elif not np.can_cast(array.dtype, like[name].dtype, "same_kind"):
            problems.append(f"{name!r} holds {array.dtype}, not {like[name].dtype}")
    if problems:
        more = f"; and {len(problems) - 8} more" if len(problems) > 8 else ""
        raise ValueError(f"the state does not fit this {owner}: {'; '.join(problems[:8])}{more}")
    return arrays
