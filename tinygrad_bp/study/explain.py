"""explain: the backward pass as a list of steps."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..engine.op import Array
from ..engine.value import Value
from .formulas import forward_formula, local_derivative, rule_of
from .labels import isolated
from .record import Edge, Record, live_part, require_value, summary

_STEPS_IN_A_NOTEBOOK = 200


class Step(NamedTuple):
    """One use of the chain rule: how `source` adds to the gradient of its input `target`."""

    op: str
    source: Value
    target: Value
    source_label: str
    target_label: str
    forward: str  # how the source was computed
    rule: str  # the contribution as a formula, in which g is the upstream gradient
    upstream: Array
    local: Array  # None unless the rule is upstream × local, element by element
    contribution: Array
    total: Array  # all contributions to the target so far
    use: tuple[int, int]  # which of how many contributions to the target this is
    remark: str

    def arithmetic(self) -> str:
        upstream, contribution = summary(self.upstream), summary(self.contribution)
        if self.local is None:
            return f"upstream {upstream} gives {contribution}{self.remark}"
        return f"upstream {upstream} × local {summary(self.local)} = {contribution}{self.remark}"

    def running_total(self) -> str:
        number, uses = self.use
        if uses == 1:
            return ""
        state = "in all" if number == uses else "so far"
        total = f"the gradient of {isolated(self.target_label)} is {summary(self.total)} {state}"
        return f"use {number} of {uses}: {total}"

    def lines(self) -> list[str]:
        source, target = isolated(self.source_label), isolated(self.target_label)
        heading = f"{self.op}: from {source} = {self.forward} back to {target}"
        lines = [heading, f"rule: {self.rule}", self.arithmetic()]
        return [*lines, self.running_total()] if self.use[1] > 1 else lines

    def __repr__(self) -> str:
        return "\n    ".join(self.lines())


def steps_of(record: Record, edges: Sequence[Edge]) -> Iterator[Step]:
    """The steps for some of the edges. Their arrays are copies, made as they are asked for."""
    uses, used = Counter(edge.target for edge in record.edges), Counter[Value]()
    totals: dict[Value, Array] = {}
    wanted, targets = set(map(id, edges)), {edge.target for edge in edges}
    source, forward = None, ""
    for edge in record.edges:
        node, target = edge.node, edge.target
        if target not in targets:
            continue
        contribution = edge.contribution
        used[target] += 1
        with np.errstate(all="ignore"):
            totals[target] = totals[target] + contribution if target in totals else contribution
        if id(edge) not in wanted:
            continue
        assert node.op is not None
        if node is not source:
            source, forward = node, forward_formula(node, record.input_names(node))
        rule = rule_of(node, edge.position, record.saved[node])
        local = local_derivative(node, edge.position) if rule.is_product else None
        remark = ""
        if getattr(local, "size", 0) > contribution.size:
            remark += ", summed over the broadcast"
        if not np.all(live_part(edge.arriving)):
            remark += " (0 where left out)"
        yield Step(
            node.op.name,
            node,
            target,
            record.names[node],
            record.names[target],
            forward,
            rule.text(lambda i, n=node: record.input_name(n, i - 1) if i else record.in_formula(n)),
            _copy(edge.upstream),
            _copy(local),
            _copy(contribution),
            _copy(totals[target]),
            (used[target], uses[target]),
            remark,
        )


def _copy(array: Array) -> Array:
    return None if array is None else np.array(array)[()]


class Explanation(Sequence[Step]):
    """The steps of a backward pass, in order. Print it, go through it, or show it in a notebook."""

    def __init__(self, record: Record) -> None:
        self._record = record

    def __len__(self) -> int:
        return len(self._record.edges)

    def __iter__(self) -> Iterator[Step]:
        return steps_of(self._record, self._record.edges)

    def __getitem__(self, position: Any) -> Any:
        chosen = self._record.edges[position]
        if isinstance(position, slice):
            return list(steps_of(self._record, chosen))[:: -1 if (position.step or 1) < 0 else 1]
        return next(steps_of(self._record, [chosen]))

    def heading(self) -> str:
        record = self._record
        return (
            f"Backward from {record.shown(record.root)} = {summary(record.root.saved_output)}, "
            f"starting with the gradient {summary(record.seed)}. "
            "In a rule, g is the upstream gradient."
        )

    def __repr__(self) -> str:
        return "\n".join([self.heading(), *[f"{i:2}. {step}" for i, step in enumerate(self, 1)]])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: list[str]) -> str:
            start = f'<{tag} style="text-align: left">'
            return f"<tr>{''.join(f'{start}{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        rows = [row("th", ["", "operation", "from", "back to", "rule", "numbers", "running total"])]
        for i, step in enumerate(islice(self, _STEPS_IN_A_NOTEBOOK), 1):
            source = f"{isolated(step.source_label)} = {step.forward}"
            cells = [
                step.op,
                source,
                step.target_label,
                step.rule,
                step.arithmetic(),
                step.running_total(),
            ]
            rows.append(row("td", [str(i), *cells]))
        more = len(self) - _STEPS_IN_A_NOTEBOOK
        rest = f"<p>and {more} more steps: print it, or pass wrt=</p>" if more > 0 else ""
        return f"<p>{html.escape(self.heading())}</p><table>{''.join(rows)}</table>{rest}"


def explain(value: Value, model: Any = None, *, wrt: Any = None, seed: Any = None) -> Explanation:
    """The backward pass from `value`, step by step. A `model` lends its parameters' names.

    `wrt` keeps only what leads to those Values. Without a `seed`, a tensor stands for its sum.

    >>> x = Value(3.0, "x")
    >>> print(explain(x * x)[1])
    multiply: from v1 = x * x back to x
        rule: g * x
        upstream 1 × local 3 = 3
        use 2 of 2: the gradient of x is 6 in all
    """
    require_value(value, "explain")
    if not value.requires_grad:
        raise ValueError(
            "there is no graph to explain: this Value is a constant, or made under no_grad()"
        )
    return Explanation(Record(value, model, wrt, seed))
