"""A user's label as text: shown as it was typed, and unable to disturb what stands around it."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

# Control characters, line breaks, what XML forbids, and what redirects the text that follows it.
_DISTURBING = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(label: Any) -> str:
    r"""A label on one line, with control characters spelled out.

    >>> print(printable("two\nlines"))
    two\nlines
    """
    return _DISTURBING.sub(lambda found: repr(found[0])[1:-1], str(label))


def isolated(name: str) -> str:
    """A name fenced off if it runs from right to left, or `name - 1` would show as `1 - name`."""
    if any(unicodedata.bidirectional(c) in ("R", "AL", "AN") for c in name):
        return f"\N{FIRST STRONG ISOLATE}{name}\N{POP DIRECTIONAL ISOLATE}"
    return name
