"""Measures a graph's assumptions on a batch of data sets. Those of a branch count only where it is taken."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tfcompile.errors import Source
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.weights import Array
from tfcompile.ir import graph as g
from tfcompile.ir import measure
from tfcompile.ir.choices import CLEAN, Choice, Test, is_label
from tfcompile.ir.interpreter import Interpreter
from tfcompile.ir.printer import Printer
from tfcompile.ir.program import Assumed, Graph

_UNKNOWN = "it is undefined on this data, or overflows"


@dataclass(frozen=True)
class Premise:
    """`found` is (batch,) or (batch, m). It must not exceed the limit, or with the sign −1 must not fall below it."""

    name: str
    what: str  # {} stands for the query's number
    found: Array
    limit: float
    sign: int = 1
    applies: Array | None = None  # (batch,), or like `found`
    sought: Array | None = None  # (batch,); elsewhere it does not hold, and another premise's failure says why
    unknown: str = _UNKNOWN  # why `found` may be NaN

    @property
    def holds(self) -> Array:
        """(batch, 1) or (batch, m)."""
        holds = self.sign * (self.found if self.found.ndim == 2 else self.found[:, None]) <= self.sign * self.limit
        return np.asarray(holds if self.applies is None else holds | ~self.applies.reshape(len(holds), -1))

    def by_query(self, shape: tuple[int, ...]) -> Self:
        """For one that was measured with each query as a data set of its own."""
        applies, sought = (None if part is None else part.reshape(shape) for part in (self.applies, self.sought))
        return replace(self, found=self.found.reshape(shape), applies=applies, sought=sought)

    @staticmethod
    def joined(parts: Sequence["Premise"]) -> "Premise":
        """One premise that was measured by query, on some of the queries at a time."""
        fields = ([getattr(part, name) for part in parts] for name in ("found", "applies", "sought"))
        found, applies, sought = (None if each[0] is None else np.hstack(each) for each in fields)
        assert found is not None
        unknown = next((part.unknown for part in parts if part.unknown != _UNKNOWN), _UNKNOWN)
        return replace(parts[0], found=found, applies=applies, sought=sought, unknown=unknown)

    def failure(self) -> str | None:
        """The worst case, in words."""
        holds = self.holds if self.sought is None else self.holds | ~self.sought.reshape(len(self.found), -1)
        if holds.all():
            return None
        excess = np.where(holds, -np.inf, np.nan_to_num(self.sign * self.found.reshape(holds.shape), nan=-1e308))
        place = np.unravel_index(np.argmax(excess), holds.shape)
        worst = self.found.reshape(holds.shape)[place]
        said = f"cannot be told: {self.unknown}" if np.isnan(worst) else f"is {self._against(worst)}"
        where = f" (data set {place[0] + 1})" * (len(holds) > 1)
        return f"{self.name}: {self.what.replace('{}', str(place[1] + 1))}{where} {said}"

    def _against(self, worst: float) -> str:
        digits = 6 if abs(worst - self.limit) > 1e-5 * abs(self.limit) else 17
        return f"{worst:.{digits}g}, {'above' if self.sign > 0 else 'below'} the assumed {self.limit:.{digits}g}"


class OffRamp(Premise):
    """A test's value, which must be at least `limit` from the middle of its ramp."""

    @property
    def holds(self) -> Array:
        return Premise("", "", np.abs(self.found - 0.5), self.limit, -1, self.applies).holds

    def _against(self, worst: float) -> str:
        return f"{worst:.6g}, on the ramp between 0 and 1, where the result is a blend outside the guarantee"


def premises(
    graph: Graph, assumed: Assumptions, loops: Sequence[g.Loop], interpreter: Interpreter
) -> Iterator[Premise]:
    """`loops` are those whose fixed points w_norm bounds."""
    x, y, printer, n = *(interpreter.node(node) for node in graph.inputs[:2]), Printer(graph), interpreter.n
    why = functools.partial(_why_unknown, interpreter, printer)
    yield Premise("x_norm", "the norm of a context row", measure.norms(x[:, :n]).max(axis=1), assumed.x_norm)
    yield Premise("x_norm", "the norm of query {}", measure.norms(x[:, n:]), assumed.x_norm)
    yield Premise("y_abs", "the magnitude of a label", np.abs(y).max(axis=(1, 2)), assumed.y_abs)
    # Where a spectrum is too wide the steps may diverge, and the answer is known already.
    sound = np.ones(len(x), bool)
    if (least := fewest_rows(graph)) > (lengths := interpreter.lengths).min():
        yield Premise("rows", "the length of the context, which must give every mean a row,", lengths, least, -1)
        sound &= lengths >= least
    for features, rows in graph.fits if assumed.spectrum else ():
        applies, over = interpreter.taken(g.guards(features)), f" over {printer.rows(rows)}" * (rows.count < graph.n)
        defined = ~np.isnan(interpreter.rows(features, rows)).any(axis=(1, 2))
        spectrum = np.where(defined, measure.spectrum(interpreter, features, rows), np.nan)
        ends, unknown = zip(spectrum, assumed.spectrum or (), (-1, 1), strict=True), why(features.atoms)
        for found, limit, sign in ends:
            what = f"the {'greatest' if sign > 0 else 'least'} eigenvalue{over}"
            yield (premise := Premise("spectrum", what, found, limit, sign, applies, unknown=unknown))
            sound &= premise.holds[:, 0]
    solver = interpreter if sound.all() else interpreter.only(sound)
    for loop in loops:
        norms = np.full(len(x), np.nan)
        if sound.any():
            norms[sound] = np.where(solver.taken(loop.guards), solver.minimizer_norm(loop), 0)
        limit = assumed.w_norm or 0.0
        yield Premise("w_norm", "the norm of the minimizer", norms, limit, sought=sound, unknown=why([loop]))
    for test in (node for node in graph.nodes if isinstance(node, Test)):
        found, applies = interpreter.form(test.value)[:, 0, 0], interpreter.taken(test.guards)
        what = f"the value of {printer.name(test)}"
        yield OffRamp("test", what, found, 0.5 - CLEAN, applies=applies, unknown=why([test]))
    for entry in graph.assumed:
        yield from _of_value(graph, entry, interpreter, printer)


def fewest_rows(graph: Graph) -> int:
    """The shortest prefix on which every mean has a row."""
    parts = (node.rows for node in graph.nodes if isinstance(node, g.Mean | g.Attend))
    return 1 + max((int(rows.indices[0]) for rows in parts), default=0)


def _why_unknown(interpreter: Interpreter, printer: Printer, nodes: Iterable[g.Node]) -> str:
    """Names the first loop under these nodes that has no fixed point to show. What only starts a search is skipped."""
    needed, pending = set[g.Node](), list(nodes) if interpreter.unsettled else []
    while pending:
        if (node := pending.pop()) not in needed:
            needed.add(node)
            if isinstance(node, g.Result) and (aim := node.loop.aim) and aim.index == node.index:
                pending.append(aim.target)
            elif isinstance(node, g.Loop) and node.endless:
                pending += [atom for form in node.phases[0].updates for atom in form.atoms]
            else:
                pending += node.children
    for loop in (loop for loop in printer.graph.loops if loop in needed and loop in interpreter.unsettled):
        return (
            f"the fixed point of {printer.name(loop)}{_line(printer.graph.sources.get(loop))} was not found and "
            "enclosed; standardize the features, add a penalty, or give that loop a number of steps"
        )
    return _UNKNOWN


def _line(source: Source | None) -> str:
    return f" ({source.file}:{source.line})" if source else ""


def _of_value(graph: Graph, entry: Assumed, interpreter: Interpreter, printer: Printer) -> Iterator[Premise]:
    form, loop, n = entry.place.form, entry.place.loop, interpreter.n
    applies = interpreter.taken(g.guards(form) | (loop.guards if loop else frozenset()))
    name, what = ("labels", "a label") if is_label(form) else ("assume", printer.form(form) + _line(entry.source))
    extremes = measure.extremes(interpreter, graph, entry)
    unknown = _why_unknown(interpreter, printer, [*form.atoms, *filter(None, [loop])])
    for limit, found, sign in zip((entry.low, entry.high), extremes, (-1, 1), strict=True):
        if limit is not None:
            context = sign * (sign * found[:, :n]).max(axis=1)
            yield Premise(name, what, context, limit, sign, applies, unknown=unknown)
            if form.per_row and not entry.labelled:
                yield Premise(name, f"{what} at query {{}}", found[:, n:], limit, sign, applies, unknown=unknown)


def rest_on_choices(graph: Graph, loops: Sequence[g.Loop]) -> bool:
    """Whether an assumption speaks of a value that depends on the weights of a choice."""
    forms = [features for features, _ in graph.fits] + [entry.place.form for entry in graph.assumed]
    nodes = [*loops, *(entry.place.loop for entry in graph.assumed), *(n for n in graph.nodes if isinstance(n, Test))]
    return any(isinstance(node, Choice) for node in g.walk([*forms, *map(g.form, filter(None, nodes))]))
