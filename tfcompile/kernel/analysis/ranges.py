"""How large the graph's exact values can be, on any data that meets the assumptions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import sympy
from flint import arb
from sympy import Expr

from tfcompile.errors import CheckError
from tfcompile.ir import graph as g
from tfcompile.ir.bilinear import Bilinear
from tfcompile.ir.causal import Diluted
from tfcompile.ir.choices import Blend, Choice, Given, Test, When, is_label
from tfcompile.ir.constants import ZERO, greatest
from tfcompile.ir.curve import Curve, T
from tfcompile.ir.estimates import LogDet, Softmax, Stationary
from tfcompile.ir.linear import Coefficient, Matrix, entries, single
from tfcompile.ir.matrices import MatrixProduct
from tfcompile.kernel.analysis.ridge import ridge_objective
from tfcompile.kernel.analysis.setting import Setting
from tfcompile.kernel.analysis.smooth import Smooth
from tfcompile.kernel.logic import DATA, DEFINITION, Bound, Interval, above, around_zero, below, best, hull, lemmas

Window: TypeAlias = tuple[float, float]  # the arguments outside which a smooth curve is continued along its tangents
_FAR = arb(2) ** 100_000  # stands for an open end; no finite bound comes near it
_KINDS = 16  # different intervals in one vector, up to which a curve is enclosed on each


@dataclass(frozen=True)
class Range:
    """At every token, the query too: `size` bounds the norm, and `span` holds each coordinate.

    `over` may bound, for some sets of rows, the root mean square of the norm, and that along any one direction.
    `each` may hold an interval for each coordinate.
    """

    size: Bound
    span: Interval
    over: Mapping[g.Rows, tuple[Bound, Bound]] = field(default_factory=dict)
    each: tuple[Interval, ...] = ()

    def spans(self, width: int) -> list[Interval]:
        """An interval for each coordinate. A scalar's is repeated."""
        return [part & self.span for part in self.each] or [self.span] * width


def ball(radius: Bound, span: Interval | None = None, each: Sequence[Interval] = ()) -> Range:
    """The range of a value whose norm is at most the radius, with what else is known of its coordinates."""
    span = around_zero(radius.value) if span is None else span & around_zero(radius.value)
    return Range(radius, _hull(each) & span if each else span, each=tuple(each) if len(each) > 1 else ())


def _hull(spans: Iterable[Interval]) -> Interval:
    return functools.reduce(operator.or_, spans)


def _varying(form: g.Form) -> g.Form:
    return form.only(lambda atom: not isinstance(atom, g.One))


class Ranges:
    """One scope: the top level, or a loop's body with given ranges for its states."""

    def __init__(
        self,
        setting: Setting,
        outer: Ranges | None = None,
        states: Mapping[g.Node, Range] | None = None,
        windows: Mapping[g.Node, Window] | None = None,
    ) -> None:
        self.setting, self.derivation, self.outer, self.windows = setting, setting.derivation, outer, windows or {}
        self._known = dict(states or {})
        self._resting: g.Loop | None = None
        self.level = max((level for state in self._known for level in state.free), default=-1)
        self._forms: dict[g.Form, Range] = {}
        self._rms: dict[tuple[g.Form, g.Rows], Bound] = {}

    def inside(self, loop: g.Loop, states: list[Range], windows: Mapping[g.Node, Window] | None = None) -> Ranges:
        """The scope of a loop's step, with its states in these ranges."""
        return type(self)(self.setting, self, dict(zip(loop.states, states, strict=True)), windows)

    def at_fixed_point(self, loop: g.Loop, state: Range) -> Ranges:
        """The scope of a step from the loop's fixed point, where what is assumed inside that loop holds."""
        scope = self.inside(loop, [state])
        scope._resting = None if self.setting.coarse else loop
        return scope

    def learn(self, value: g.Node | g.Form, found: Range) -> None:
        """Takes a range that only the execution can derive, such as that of a loop's result."""
        if isinstance(value, g.Node):
            self._known[value] = found
        else:
            self._forms[value] = found

    def knows(self, node: g.Node) -> bool:
        """Whether the node has a range in this scope already."""
        return node in self._known

    def of(self, form: g.Form) -> Range:
        """The range of Σ c·atom: by the triangle inequality, by intervals, or by the spectrum, whichever is best."""
        if self.outer is not None and self.level not in g.free(form):
            return self.outer.of(form)
        if form not in self._forms:
            about = f"the norm of {self.setting.printer.form(form)}"
            terms = [(c, self._atom(atom)) for atom, c in form]
            size = self.derivation.weighted(((self.setting.gain(c), part.size) for c, part in terms), about)
            mixed = not self.setting.coarse and any(isinstance(c, Matrix) or part.each for c, part in terms)
            each = self._of_sum(form) if mixed else []
            span = _hull(each) if each else sum((self._times(c, part.span) for c, part in terms), hull(0))
            span = self._narrowed(form, span)
            if (label := self.setting.graph.inputs[1]) in form.atoms:  # declaring the labels' range changes no size
                rest, gain = self.size(form.only(lambda atom: atom is not label)), form.coefficient(label)
                parts = [(self.derivation.unit, rest), (self.setting.gain(gain), self._atom(label).size)]
                size = self.derivation.weighted(parts, about)
            elif arb(form.width).sqrt() * span.magnitude < 0.99 * float(size):
                size = self._by_coordinates(form.width, span, self.setting.printer.form(form))
            if (found := self._shrunk(form)) is not None:
                size = best(size, self._stretched(found[0], self.size(found[1]), about))
            self._forms[form] = ball(size, span, each)
        return self._forms[form]

    def size(self, form: g.Form) -> Bound:
        """Bounds the norm, at every token."""
        return self.of(form).size

    def rms(self, form: g.Form, rows: g.Rows) -> Bound:
        """Bounds the root mean square of the norm, over the rows."""
        if not form.per_row:
            return self.size(form)
        if (form, rows) not in self._rms:
            about = f"the root mean square of {self.setting.printer.form(form)}"
            terms = ((self.setting.gain(c), self._atom_rms(atom, rows, about)) for atom, c in form)
            bounds = [self.size(form), self.derivation.weighted(terms, about)]
            if (known := self.of(form).over.get(rows)) is not None:
                bounds.append(known[0])
            if (along := self._assumed_directional(form, rows)) is not None:
                bounds.append(self.setting.coordinates(form.width, along, about))
            if (found := self._shrunk(form)) is not None:
                bounds.append(self._stretched(found[0], self.rms(found[1], rows), about))
            self._rms[form, rows] = best(*bounds)
        return self._rms[form, rows]

    def directional_rms(self, form: g.Form, rows: g.Rows) -> Bound:
        """Bounds the root mean square, over the rows, of the inner product with any unit vector."""
        bounds = [*filter(None, [self._assumed_directional(form, rows)]), self.rms(form, rows)]
        about = f"the root mean square of {self.setting.printer.form(form)} along one direction"
        if len(form.terms) == 1 and (known := self._atom(form.atoms[0]).over.get(rows)) is not None:
            bounds.append(self.derivation.times(self.setting.gain(form.terms[0][1]), known[1], about))
        if (found := self._shrunk(form)) is not None:
            bounds.append(self._stretched(found[0], self.directional_rms(found[1], rows), about))
        return best(*bounds)

    def over(self, form: g.Form, known: Range, rows: Iterable[g.Rows]) -> Range:
        """A form's range, with what is known of it over each set of rows."""
        ordered = sorted(rows, key=lambda part: part.digest) if form.per_row else []
        return replace(known, over={part: (self.rms(form, part), self.directional_rms(form, part)) for part in ordered})

    def _stretched(self, factor: Bound, size: Bound, about: str) -> Bound:
        return self.derivation.apply(lemmas.SPECTRAL, factor, size, about=about, by=DEFINITION)

    def _shrunk(self, form: g.Form) -> tuple[Bound, g.Form] | None:
        """For a·q − c·mean(z zᵀ)·q with c > 0: the norm of that symmetric matrix, and q."""
        for atom, c in form:
            if isinstance(atom, g.Attend) and (score := atom.score) is not None and not isinstance(c, Matrix):
                keep, scale = (form - g.form(atom).times(c)).ratio(score.query), score.key.ratio(atom.value)
                if keep is not None and scale is not None and (size := -c * scale).is_positive:
                    about = f"how far {self.setting.printer.form(form)} stretches its query"
                    along, derivation = self.directional_rms(atom.value, atom.rows), self.derivation
                    ends = derivation.zero, derivation.apply(lemmas.PRODUCT, along, along, about=about)
                    eta, lam = derivation.constant(size), derivation.constant((1 - keep) / size)
                    factor = derivation.apply(lemmas.STEP_FACTOR, eta, lam, *ends, about=about, by=DEFINITION)
                    return factor, score.query
        return None

    def spectrum(self, form: g.Form, rows: g.Rows) -> tuple[Bound, Bound]:
        """Bounds the eigenvalues of mean(form · formᵀ)."""
        if (assumed := self._assumed(form, rows)) is not None:
            return assumed
        rms, about = self.rms(form, rows), f"the greatest eigenvalue for {self.setting.printer.form(form)}"
        return self.derivation.zero, self.derivation.apply(lemmas.PRODUCT, rms, rms, about=about)

    def factor_sizes(self, node: g.Mean | g.Attend) -> tuple[Bound, Bound]:
        """What a mean multiplies a change of its value by, and a change of its weight."""
        along = self.directional_rms if node.weight.width == 1 else self.rms
        return self.rms(node.weight, node.rows), along(node.value, node.rows)

    def smooth(self, node: g.Map) -> Smooth:
        """The smooth part of a curve, with its window in this scope."""
        formula = node.curve.smooth
        symbols = {symbol: sympy.Rational(self.setting.number(symbol)) for symbol in formula.free_symbols - {T}}
        return Smooth(formula.xreplace(symbols), self.windows.get(node))

    def slopes(self, node: g.Map, domain: Interval | None = None) -> tuple[Expr, Expr]:
        """The least and greatest slope of a curve on the domain, by default its argument's span."""
        low, high = node.curve.slope_range()
        if node.curve.smooth == 0:
            return low, high
        with self.setting.blame(node):
            found = self.smooth(node).slopes(domain or self.of(node.argument).span)
            return low + sympy.Rational(below(found.low)), high + sympy.Rational(above(found.high))

    def lipschitz(self, node: g.Map, domain: Interval | None = None) -> Bound:
        """Bounds the magnitude of a curve's slope on the domain."""
        steepest = greatest(*map(abs, self.slopes(node, domain)))
        if node.curve.smooth == 0:
            return self.derivation.constant(steepest)
        about = f"the steepest slope of the curve in {self.setting.printer.name(node)}"
        return self.derivation.define("K", self.setting.number(steepest), about)

    def unknown(self, node: g.Node) -> Range:
        """For a node whose range has not been learnt."""
        raise CheckError(f"{self.setting.printer.name(node)} is read outside its loop, or before the loop has run")

    def _assumed(self, form: g.Form, rows: g.Rows) -> tuple[Bound, Bound] | None:
        for features, fitted in self.setting.graph.fits if self.setting.spectrum else ():
            if fitted is rows and (c := form.ratio(features)) is not None:
                low, high = (self.derivation.constant(c**2 * end.constant) for end in self.setting.spectrum or ())
                return low, high
        return None

    def _assumed_directional(self, form: g.Form, rows: g.Rows) -> Bound | None:
        if (assumed := self._assumed(form, rows)) is None:
            return None
        about = f"the root mean square of {self.setting.printer.form(form)} along one direction"
        return self.derivation.apply(lemmas.SPECTRUM, assumed[1], about=about, by=DATA)

    def _atom_rms(self, node: g.Node, rows: g.Rows, about: str) -> Bound:
        size = self._atom(node).size
        if (known := self._atom(node).over.get(rows)) is not None:
            return known[0]
        if isinstance(node, g.Pairing):  # over the rows' keys, for any one query
            along = self.directional_rms(node.key, rows)
            return best(size, self.derivation.apply(lemmas.PRODUCT, along, self.size(node.query), about=about))
        if isinstance(node, g.Attend) and (score := node.score) is not None:
            sides = self.directional_rms(score.key, node.rows), self.directional_rms(node.value, node.rows)
            matrix = self.derivation.apply(lemmas.MEAN, *sides, about=about, by=DEFINITION)
            return best(size, self.derivation.times(matrix, self.rms(score.query, rows), about))
        if isinstance(node, Bilinear):
            return best(size, self._of_bilinear(node, self.rms(node.left, rows), about))
        if isinstance(node, Given):
            return best(size, self.rms(node.value, rows))
        if isinstance(node, g.Inner) and not node.right.per_row:
            along = self.directional_rms(node.left, rows)
            return best(size, self.derivation.apply(lemmas.PRODUCT, along, self.size(node.right), about=about))
        return size

    def _number(self, constant: Expr) -> Interval:
        return hull(self.setting.value(constant))

    def _times(self, c: Coefficient, span: Interval) -> Interval:
        if not isinstance(c, Matrix):
            return self._number(c) * span
        rows = [hull(0)] * c.rows
        for i, _, entry in c.entries:
            rows[i] = rows[i] + self._number(entry) * span
        return functools.reduce(operator.or_, rows)

    def _of_sum(self, form: g.Form) -> list[Interval]:
        """Coordinate i of Σ c·atom is Σ cᵢⱼ·atomⱼ."""
        rows, number = [hull(0)] * form.width, functools.cache(self._number)
        for atom, c in form:
            spans = self._atom(atom).spans(atom.width)
            for i, j, entry in entries(c, atom.width):
                rows[i] = rows[i] + number(entry) * spans[j]
        return rows

    def _by_coordinates(self, width: int, span: Interval, name: str) -> Bound:
        each = self.derivation.define("S", above(span.magnitude), f"bounds each coordinate of {name}, by intervals")
        return self.setting.coordinates(width, each, f"the norm of {name}")

    def _ramp_values(self, curve: Curve, span: Interval) -> Interval:
        def at(t: Interval) -> Interval:
            total = hull(0)
            for side, knot, weight in curve.ramps:
                inner = (t if side > 0 else -t) + -self._number(knot)
                total = total + self._number(weight) * hull(max(inner.low, arb(0)), max(inner.high, arb(0)))
            return total

        corners = [self._number(side * knot) for side, knot, _ in (*curve.ramps, (1, ZERO, ZERO))]
        inside = [corner for corner in corners if corner.high >= span.low and corner.low <= span.high]
        return functools.reduce(operator.or_, map(at, [hull(span.low), hull(span.high), *inside]))

    def _atom(self, node: g.Node) -> Range:
        if self.outer is not None and self.level not in node.free:
            return self.outer._atom(node)
        if node not in self._known:
            with self.setting.blame(node):
                self._known[node] = self._derive(node, f"the norm of {self.setting.printer.name(node)}")
        found = self._known[node]
        return replace(found, span=self._narrowed(single(node), found.span)) if self.setting.graph.assumed else found

    def _narrowed(self, form: g.Form, span: Interval) -> Interval:
        """By what the program assumes of the form, or of a multiple of it plus a constant."""
        for assumed in self.setting.graph.assumed:
            known = assumed.place.form
            bare_label = is_label(known)
            elsewhere = g.free(known) and (self._resting is None or assumed.place.loop is not self._resting)
            if elsewhere or (assumed.labelled and not bare_label):
                continue
            if (c := _varying(form).ratio(_varying(known))) is not None:
                low = -_FAR if assumed.low is None else assumed.low
                high = _FAR if assumed.high is None else assumed.high
                ends = hull(low, high, 0) if bare_label else hull(low, high)  # the query's label is 0
                shifts = map(self._number, g.constants(form - known.times(c)) or ())
                span &= self._number(c) * ends + functools.reduce(operator.or_, shifts)
        return span

    def _derive(self, node: g.Node, about: str) -> Range:
        """A node's range, from those of its operands."""
        derivation, setting = self.derivation, self.setting
        match node:
            case g.One():
                return Range(derivation.unit, hull(1))
            case g.Features():
                return ball(setting.x_norm)
            case g.Label():
                return ball(setting.coordinates(node.width, setting.y_abs, about), around_zero(setting.y_abs.value))
            case Given():
                return self.of(node.value)
            case Choice() | Test() | Softmax():
                return Range(derivation.unit, hull(0, 1))
            case Blend() | When():
                return self._of_blend(node.candidates if isinstance(node, Blend) else node.operands, about)
            case g.Map():
                return self._of_curve(node, about)
            case g.Product() | g.Inner():
                size = derivation.apply(lemmas.PRODUCT, self.size(node.left), self.size(node.right), about=about)
                span, terms = self._of_product(node.left, node.right)
                if isinstance(node, g.Inner):
                    return ball(size, sum(terms, hull(0)) if terms else span * hull(node.left.width))
                return ball(size, span, terms)
            case MatrixProduct():  # in the Frobenius norm
                return ball(derivation.apply(lemmas.PRODUCT, self.size(node.left), self.size(node.right), about=about))
            case Bilinear():
                return ball(self._of_bilinear(node, self.size(node.left), about))
            case Diluted():
                return ball(self.size(node.value))
            case g.Pairing():
                query, key = self.of(node.query), self.of(node.key)
                size = derivation.apply(lemmas.PRODUCT, query.size, key.size, about=about)
                return ball(size, query.span * key.span * hull(node.key.width))
            case g.Mean() | g.Attend():
                size = derivation.apply(lemmas.MEAN, *self.factor_sizes(node), about=about, by=DEFINITION)
                return ball(size, *self._of_product(node.weight, node.value))
            case Stationary():  # the least value lies between 0 and the value at w = 0
                labels = self.rms((found := ridge_objective(node)).labels, found.solved.fit[1])
                at_zero = derivation.apply(lemmas.PRODUCT, labels, labels, about=about)
                span = self._number(found.scale) * hull(0, at_zero.value)
                return ball(derivation.times(setting.gain(found.scale), at_zero, about), span)
            case LogDet():
                most = 1 + self.spectrum(node.x, node.rows)[1].value / setting.value(sympy.Min(*node.lams))
                meaning = f"bounds each of {setting.printer.name(node)}"
                each = derivation.define("S", above(arb(most).log() * node.x.width), meaning)
                return ball(setting.coordinates(node.width, each, about), hull(0, each.value))
        return self.unknown(node)

    def _of_bilinear(self, node: Bilinear, left: Bound, about: str) -> Bound:
        factors = self.derivation.apply(lemmas.PRODUCT, left, self.size(node.right), about=about)
        return self.derivation.times(self.setting.tensor_norm(node), factors, about)

    def _of_blend(self, candidates: Iterable[g.Form], about: str) -> Range:
        parts = [self.of(form) for form in candidates]
        largest = self.derivation.largest((part.size for part in parts), f"{about}, at one candidate")
        count = self.derivation.constant(len(parts))
        size = self.derivation.apply(lemmas.BLEND, count, largest, about=about, by=DEFINITION)
        width = max(len(part.each) for part in parts)
        each = [_hull(spans) for spans in zip(*(part.spans(width) for part in parts), strict=True)]
        return ball(size, _hull(part.span for part in parts), each)

    def _of_curve(self, node: g.Map, about: str) -> Range:
        def values(span: Interval) -> Interval:
            ramps = self._ramp_values(node.curve, span)
            return ramps if node.curve.smooth == 0 else ramps + self.smooth(node).values(span)

        argument = self.of(node.argument)
        span, each = values(argument.span), []
        ends = [(below(part.low), above(part.high)) for part in argument.spans(0)]
        if 1 < len(kinds := set(ends)) <= _KINDS:
            found = {kind: values(hull(*kind) & argument.span) for kind in kinds}
            each = [found[kind] for kind in ends]
        if node.curve.smooth == 0:
            return ball(self.derivation.times(self.lipschitz(node), argument.size, about), span, each)
        return ball(self._by_coordinates(node.width, span, self.setting.printer.name(node)), span, each)

    def _of_product(self, left: g.Form, right: g.Form) -> tuple[Interval, list[Interval]]:
        """Encloses all coordinates of left·right; and each, if a factor has an interval for each."""

        def times(a: Interval, b: Interval) -> Interval:
            span = a * b
            return Interval(max(span.low, arb(0)), span.high) if left is right else span

        first, second = map(self._as_factor, (left, right))
        width = max(len(first.each), len(second.each))
        return times(first.span, second.span), list(map(times, first.spans(width), second.spans(width)))

    def _as_factor(self, form: g.Form) -> Range:
        """Coordinates that read the label count by the form's norm, so declaring the labels' range changes no size."""
        found, label = self.of(form), self.setting.graph.inputs[1]
        if label not in form.atoms:
            return found
        read, wide = {i for i, _, _ in entries(form.coefficient(label), label.width)}, ball(found.size)
        return replace(wide, each=tuple(wide.span if i in read else part for i, part in enumerate(found.spans(0))))
