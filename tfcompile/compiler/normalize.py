"""Brings a graph to normal form, so that every spelling of a step gets the same layers and the same bound.

Constant factors move out of nodes, and shared ones out of means. Terms that differ in one operand only are merged:
means of the same value, products with the same factor, and curves of one argument, along with that argument.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import singledispatchmethod
from typing import Any

import sympy
from sympy import Expr

from tfcompile.compiler.annotations import annotated
from tfcompile.errors import Error, ProgramError, Source
from tfcompile.ir import graph as g
from tfcompile.ir.choices import EDGE, Branch, Given, Test, When
from tfcompile.ir.constants import UNIT, ZERO, is_irrational, tidy
from tfcompile.ir.curve import IDENTITY, Curve, T, curve, partial_fractions
from tfcompile.ir.estimates import LogDet, Softmax
from tfcompile.ir.linear import Coefficient, Linear, Matrix, combine, compose, entries, matrix, single, sum_matrix, zero
from tfcompile.ir.program import Graph

_COMPOSED = 12  # operations up to which one smooth curve of another becomes a single curve


def normalize(graph: Graph, symbols: Mapping[Expr, Expr]) -> tuple[Graph, dict[g.Loop, g.Loop]]:
    """Also gives `symbols` their values, and says what became of each loop."""
    run = _Normalizer(symbols)
    for node in graph.nodes:
        run.source = graph.sources.get(node, run.source)
        try:
            run.visit(node)
        except Error as error:
            error.source = error.source or run.source
            raise
    outputs = tuple(replace(output, form=run.form(output.form)) for output in graph.outputs)
    normal = Graph(graph.d, graph.n, graph.k, outputs, run.sources)
    return annotated(normal, graph, run.known, run.loops), run.loops


def _has_large_log(shift: Expr) -> bool:
    """Inside an exponential, SymPy would write k·ln(c) out as the number c^k."""
    return any(term.has(sympy.log) and abs(k) > 64 for term, k in sympy.expand(shift).as_coefficients_dict().items())


def _split_scale(form: g.Form) -> tuple[Expr, g.Form]:
    """The form as a factor times one that leads with the coefficient 1."""
    leads = {c for _, _, c in entries(form.terms[0][1], 1)}
    scale = leads.pop() if len(leads) == 1 else UNIT
    if is_irrational(scale) or not (scale.is_positive or scale.is_negative):  # a symbolic factor may be 0
        constant = scale.xreplace(dict.fromkeys(scale.free_symbols, ZERO))  # so that 1 − η·λ stays as it is
        sign = -1 if scale.could_extract_minus_sign() else 1
        scale = constant if constant.is_Rational and constant != 0 else sign * abs(scale.as_coeff_Mul()[0])
    return scale, form.times(1 / scale)


def _variation(form: g.Form) -> tuple[Any, ...]:
    """Puts first the factor that is best taken as the weight, or read at the attending token."""
    labelled = g.reads_label(form)
    return not form.per_row, -max(g.free(form), default=-1), not labelled, form.digest


def _curve_scale(function: Curve) -> Expr:
    """The factor that leaves a curve with unit size, and rising."""
    if function.smooth == 0:
        slopes = function.slopes(1) + function.slopes(-1)
        return max(slopes, key=abs) if all(slope.is_Rational for slope in slopes) else UNIT
    lead = function.smooth.as_ordered_terms()[0].as_independent(T, as_Add=False)[0]
    lead = lead.as_coeff_Mul()[0]
    return -abs(lead) if function.smooth.diff(T).xreplace({T: UNIT}).is_negative else abs(lead)


class _Normalizer:
    def __init__(self, symbols: Mapping[Expr, Expr]) -> None:
        self.symbols = dict(symbols)
        self.known: dict[g.Node, g.Form] = {}
        self.loops: dict[g.Loop, g.Loop] = {}
        self.sources: dict[g.Node, Source] = {}
        self.source: Source | None = None

    def form(self, raw: g.Form) -> g.Form:
        terms = Linear(raw.width, tuple((atom, self._coefficient(c)) for atom, c in raw))
        return self.merge(terms.substitute(self.known.__getitem__))

    def _coefficient(self, c: Coefficient) -> Coefficient:
        if not isinstance(c, Matrix):
            return tidy(c.xreplace(self.symbols))
        return matrix(c.rows, c.columns, {(i, j): value.xreplace(self.symbols) for i, j, value in c.entries})

    def _made(self, node: g.Node, scale: Expr = UNIT) -> g.Form:
        if self.source is not None:
            self.sources.setdefault(node, self.source)
        return single(node).times(scale)

    @singledispatchmethod
    def visit(self, node: g.Node) -> None:
        """A node with no rule of its own is built again on the normal forms of its operands."""
        self.known[node] = self._made(type(node)(*self._field(node.fields()))) if node.operands else single(node)

    def _field(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._field, value))
        if isinstance(value, g.Result):
            return self.known[value].atoms[0]
        return self.form(value) if isinstance(value, Linear) else value

    @visit.register
    def _(self, node: g.Map) -> None:
        self.known[node] = self.map(
            curve(node.curve.ramps, node.curve.smooth.xreplace(self.symbols)), self.form(node.argument)
        )

    @visit.register
    def _(self, node: g.Product) -> None:
        self.known[node] = self.product(*map(self.form, node.operands))

    @visit.register
    def _(self, node: g.Inner) -> None:
        self.known[node] = self.inner(*map(self.form, node.operands))

    @visit.register
    def _(self, node: g.Mean) -> None:
        self.known[node] = self.mean(node.rows, self.product(*map(self.form, node.operands)))

    @visit.register
    def _(self, node: g.Pairing) -> None:
        query, key = map(self.form, node.operands)
        if query.terms and key.terms:
            (a, query), (b, key) = _split_scale(query), _split_scale(key)
            self.known[node] = self._made(g.Pairing(node.rows, query, key), a * b)
        else:
            self.known[node] = zero(1)

    @visit.register
    def _(self, node: g.Attend) -> None:
        weight, value = map(self.form, node.operands)
        steady = weight.only(lambda atom: isinstance(atom, g.One))
        self.known[node] = self.mean(node.rows, self.product(steady, value))
        for atom, c in weight - steady if value.terms else ():
            self.known[node] += self._attend(node.rows, atom, value).times(c)

    def _attend(self, rows: g.Rows, weight: g.Node, value: g.Form) -> g.Form:
        score = weight.argument.atoms[0] if isinstance(weight, g.Map) else weight
        if not isinstance(score, g.Pairing) or (isinstance(weight, g.Map) and weight.argument is not single(score)):
            raise ProgramError(
                "a function of the score must be a sum of smooth and piecewise linear ones, and cannot nest them"
            )
        if score.query.per_row:
            scale, value = _split_scale(value)
            return self._made(g.Attend(rows, single(weight), value), scale)
        inner = self.inner(score.key, score.query)
        return self.mean(
            rows, self.product(self.map(weight.curve, inner) if isinstance(weight, g.Map) else inner, value)
        )

    @visit.register
    def _(self, node: g.Loop) -> None:
        phases: list[g.Phase] = []
        for phase in node.phases:
            updates, count = tuple(map(self.form, phase.updates)), phase.count
            if phases and phases[-1].updates == updates:
                count = (count or 0) + (phases.pop().count or 0)
            phases.append(g.Phase(count, updates))
        rate = None if node.rate is None else node.rate.xreplace(self.symbols)
        aim = node.aim and node.aim.changed(target=self.known[node.aim.target].atoms[0])
        self.loops[node] = node.changed(
            starts=tuple(map(self.form, node.starts)), phases=tuple(phases), rate=rate, aim=aim
        )
        self._made(self.loops[node])

    @visit.register
    def _(self, node: g.Result) -> None:
        self.known[node] = single(g.Result(self.loops[node.loop], node.index))

    @visit.register
    def _(self, node: g.Note) -> None:
        self.known[node] = self.form(node.value)

    @visit.register
    def _(self, node: LogDet) -> None:
        if not (x := self.form(node.x)).terms:
            self.known[node] = zero(node.width)
            return
        scale, x = _split_scale(x)
        self.known[node] = self._made(node.changed(x=x, lams=tuple(tidy(lam / scale**2) for lam in node.lams)))

    @visit.register
    def _(self, node: Softmax) -> None:
        scores = self.form(node.scores)
        first = scores.times(matrix(node.width, node.width, {(i, 0): UNIT for i in range(node.width)}))
        if (known := g.constants(scores - first)) is not None:
            shares = {(i, 0): 1 / sum(sympy.exp(other - own) for other in known) for i, own in enumerate(known)}
            self.known[node] = g.ONE.times(matrix(node.width, 1, shares))
            return
        normal = Softmax(scores)
        for part in normal.curves:
            self._made(part)
        self.known[node] = self._made(normal)

    @visit.register
    def _(self, node: Test) -> None:
        value = self.form(node.value)
        if (known := g.constants(value)) is None:
            self.known[node] = self._made(Test(self._kept_inside(value, node)))
        else:
            self.known[node] = g.constant(sympy.Min(sympy.Max((known[0] - EDGE) / (1 - 2 * EDGE), 0), 1))

    @visit.register
    def _(self, node: Given) -> None:
        value, test = self.form(node.value), self._test(node.branch.test)
        if test is not None and g.constants(value) is None:
            value = self._made(Given(value, Branch(test, node.branch.side)))
        self.known[node] = value

    @visit.register
    def _(self, node: When) -> None:
        (then, otherwise), share = map(self.form, node.operands), self.known[node.test]
        if (test := self._test(node.test)) is None:
            self.known[node] = self.product(share, then) + self.product(g.ONE - share, otherwise)
        else:
            self.known[node] = self._made(When(test, then, otherwise))

    def _kept_inside(self, value: g.Form, raw: Test) -> g.Form:
        """A test stays in the branches around it, even if all that it read of them has cancelled."""
        around = (guard for guard in raw.guards if isinstance(guard, Branch))
        for branch in sorted(around, key=lambda branch: (branch.depth, branch.digest)):
            test = self._test(branch.test)
            if test is not None and (normal := Branch(test, branch.side)) not in g.guards(value):
                value = self._made(Given(value, normal))
        return value

    def _test(self, raw: Test) -> Test | None:
        """None, if its outcome is a constant."""
        return next((atom for atom in self.known[raw].atoms if isinstance(atom, Test)), None)

    def map(self, function: Curve, argument: g.Form) -> g.Form:
        width = argument.width
        if (known := g.constants(argument)) is not None:
            return g.ONE.times(matrix(width, 1, {(i, 0): function.at(t) for i, t in enumerate(known)}), width)
        shifts = set(g.constants(argument.only(lambda atom: isinstance(atom, g.One))) or ())
        shift = shifts.pop() if len(shifts) == 1 else ZERO
        if function.smooth.has(sympy.exp) and _has_large_log(shift):
            shift = ZERO
        scale, argument = _split_scale(argument - g.constant(shift, width))
        constant, function = function.precomposed(scale, shift)
        inner = argument.atoms[0]
        if argument is single(inner) and isinstance(inner, g.Map) and not (function.ramps or inner.curve.ramps):
            composed = function.smooth.xreplace({T: inner.curve.smooth})
            if sympy.count_ops(composed) <= _COMPOSED:
                return self.map(curve(smooth=composed), inner.argument) + g.constant(constant, width)
        more, smooth = partial_fractions(function.smooth).as_independent(T, as_Add=True)
        return self._curve(curve(function.ramps, smooth), argument) + g.constant(constant + more, width)

    def _curve(self, function: Curve, argument: g.Form) -> g.Form:
        if (slope := function.linear_slope()) is not None:
            return argument.times(slope)
        scale = _curve_scale(function)
        return self._made(g.Map(function.times(1 / scale), argument), scale)

    def product(self, left: g.Form, right: g.Form) -> g.Form:
        width = max(left.width, right.width)
        for factor, other in ((left, right), (right, left)):
            if (known := g.constants(factor)) is not None:
                if factor.width == 1:
                    return other.times(known[0])
                return other.times(
                    matrix(width, other.width, {(i, i % other.width): c for i, c in enumerate(known)}), width
                )
        if width == 1 and not (left.per_row and right.per_row):
            return self.inner(left, right)
        (a, left), (b, right) = _split_scale(left), _split_scale(right)
        left, right = sorted((left, right), key=lambda form: (form.width, _variation(form)))
        shift = left.only(lambda atom: isinstance(atom, g.One))
        if width == 1 and shift.terms and g.free(left) > g.free(right):  # so that terms with one varying factor merge
            return (self.product(left - shift, right) + self.product(shift, right)).times(a * b)
        nested = right.atoms[0]
        scaled = right is single(nested) and isinstance(nested, g.Product) and nested.left.width == 1 < width
        if scaled and left.width == 1 and left.per_row and nested.operands[0].per_row:  # scalars first is cheaper
            return self.product(self.product(left, nested.operands[0]), nested.operands[1]).times(a * b)
        return self._made(g.Product(left, right), a * b)

    def inner(self, left: g.Form, right: g.Form) -> g.Form:
        for factor, other in ((left, right), (right, left)):
            if (known := g.constants(factor)) is not None:
                return other.times(matrix(1, other.width, {(0, j): c for j, c in enumerate(known)}), 1)
        if left.width == 1 and left.per_row and right.per_row:
            return self.product(left, right)
        (a, left), (b, right) = _split_scale(left), _split_scale(right)
        return self._made(g.Inner(*sorted((left, right), key=_variation)), a * b)

    def mean(self, rows: g.Rows, form: g.Form) -> g.Form:
        def of_product(node: g.Node) -> g.Form:
            left, right = node.operands
            if left.per_row and right.per_row:
                mean = self._weighted(rows, left, right)
                return mean.times(sum_matrix(mean.width)) if isinstance(node, g.Inner) else mean
            sides = (self.merge(self.mean(rows, side)) for side in node.operands)
            return self.inner(*sides) if isinstance(node, g.Inner) else self.product(*sides)

        form = form.substitute(self._as_product)
        products = form.only(lambda atom: atom.per_row and isinstance(atom, g.Product | g.Inner))
        shared = form.only(lambda atom: not atom.per_row)
        return shared + products.substitute(of_product) + self._weighted(rows, g.ONE, form - shared - products)

    def _as_product(self, node: g.Node) -> g.Form:
        """Under a mean, heads compute a square exactly."""
        smooth = node.curve.smooth if isinstance(node, g.Map) and node.per_row else ZERO
        if not (isinstance(node, g.Map) and smooth.is_polynomial(T) and sympy.degree(smooth, T) == 2):
            return single(node)
        square, slope, constant = sympy.Poly(smooth, T).all_coeffs()
        rest = self._curve(curve(node.curve.ramps) + IDENTITY.times(slope), node.argument)
        return self.product(node.argument, node.argument).times(square) + rest + g.constant(constant, node.width)

    def _weighted(self, rows: g.Rows, weight: g.Form, value: g.Form) -> g.Form:
        if not (weight.terms and value.terms):
            return zero(value.width)
        (a, weight), (b, value) = _split_scale(weight), _split_scale(value)
        return self._made(g.Mean(rows, weight, value), a * b)

    def merge(self, form: g.Form) -> g.Form:
        source = self.source
        for atom, c in form:
            summed = isinstance(c, Matrix) and c is compose(scale := c.entries[0][2], sum_matrix(atom.width))
            if summed and isinstance(atom, g.Product) and atom.left.width == atom.width:
                form += self.inner(*atom.operands).times(scale) - g.form(atom).times(c)
        form = self._merge(
            form,
            g.Mean,
            lambda n: (n.rows, n.value, n.weight.width),
            lambda n: n.weight,
            lambda n, total: self._weighted(n.rows, total, n.value),
        )
        form = self._merge(
            form,
            g.Inner,
            lambda n: (n.left, n.right.per_row),
            lambda n: n.right,
            lambda n, total: self.inner(n.left, total),
        )
        form = self._merge(
            form,
            g.Product,
            lambda n: (n.right, n.left.width, n.left.per_row),
            lambda n: n.left,
            lambda n, total: self.product(total, n.right),
        )
        form = self._merge(
            form,
            g.Product,
            lambda n: (n.left, n.right.per_row),
            lambda n: n.right,
            lambda n, total: self.product(n.left, total),
        )
        form = self._merge_curves(form)
        self.source = source
        return form

    def _merge(
        self,
        form: g.Form,
        kind: type[g.Node],
        common: Callable[[Any], Any],
        operand: Callable[[Any], g.Form],
        rebuild: Callable[[Any, g.Form], g.Form],
    ) -> g.Form:
        """Terms of one kind that have something in common become one, whose other operand is their sum."""
        groups: dict[Any, list[tuple[g.Node, Coefficient]]] = {}
        for atom, c in form:
            if isinstance(atom, kind) and not isinstance(c, Matrix):
                groups.setdefault(common(atom), []).append((atom, c))
        for terms in (terms for terms in groups.values() if len(terms) > 1):
            first = terms[0][0]
            total = self.merge(combine(operand(first).width, (t for atom, c in terms for t in operand(atom).times(c))))
            self.source = self.sources.get(first)
            form = form - combine(form.width, terms) + rebuild(first, total)
        return form

    def _merge_curves(self, form: g.Form) -> g.Form:
        arguments = {atom.argument: atom for atom in form.atoms if isinstance(atom, g.Map) and atom.width == form.width}
        for argument, first in sorted(arguments.items(), key=lambda item: (item[1].depth, item[0].digest)):
            terms = [
                (a, c) for a, c in form if isinstance(a, g.Map) and a.argument is argument and not isinstance(c, Matrix)
            ]
            function = sum((atom.curve.times(c) for atom, c in terms), curve())
            rest = form - combine(form.width, terms)
            varying = argument.only(lambda atom: not isinstance(atom, g.One))
            if terms and (slope := rest.only(varying.atoms.__contains__).ratio(varying)) is not None:
                function, rest = function + IDENTITY.times(slope), rest - argument.times(slope)
            self.source = self.sources.get(first)
            form = rest + self._curve(function, argument)
        return form
