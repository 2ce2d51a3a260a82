"""Runs a graph on data, in NumPy or, for more digits, in mpmath.

A value is an array (batch, tokens, width). The tokens are the context rows and then the queries; a shared value has
one token.
"""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from functools import singledispatchmethod
from typing import Any

import mpmath
import numpy as np
from sympy import Expr, exp

from tfcompile import ambient
from tfcompile.errors import InputError
from tfcompile.format.weights import Array
from tfcompile.ir import graph as g
from tfcompile.ir.choices import EDGE, Blend, Branch, Choice, Given, Test, When
from tfcompile.ir.constants import UNIT
from tfcompile.ir.curve import T
from tfcompile.ir.estimates import ConsensusPoint, LogDet, Softmax, Stationary
from tfcompile.ir.fixed_point import System, fixed_point
from tfcompile.ir.linear import Coefficient, Matrix
from tfcompile.ir.matrices import MatrixProduct
from tfcompile.ir.numeric import numeric
from tfcompile.ir.solvers import Solved
from tfcompile.ir.terms import Terms

_EXP = exp(T)


def working_precision(digits: int | None) -> contextlib.AbstractContextManager[None]:
    """For mpmath. The search for a fixed point needs at least a float's digits, however few the result is to have."""
    return ambient.arithmetic(mpmath.mp, prec=mpmath.libmp.dps_to_prec(max(digits or 0, 15)))


@functools.lru_cache(maxsize=64)
def moves(loop: g.Loop) -> tuple[g.Form, ...]:
    """What a step adds to each state. A short step is not lost in it, as it is in the sum."""
    return tuple(update - g.form(state) for update, state in zip(loop.phases[0].updates, loop.states, strict=True))


def prefixes(x: Array, lengths: Array) -> Array:
    """From (batch, n, width) to (batch · lengths, the longest, width), with the rows beyond each length masked.

    Those repeat the first row, so the extremes of any per-row value are those of the prefix.
    """
    absent = (np.arange(lengths.max()) >= lengths[:, None])[:, :, None]
    data = np.where(absent, x[:, None, :1], x[:, None, : lengths.max()])
    return np.ma.masked_array(data, np.broadcast_to(absent, data.shape)).reshape(-1, *data.shape[2:])


class Interpreter:
    """`precise` computes in mpmath, at its working precision. `symbols` gives numbers to open constants.

    A fixed point that is not found is NaN, and its loop is listed in `unsettled`; also in `slow`, if its steps only
    crawl. In a branch that is not taken none is sought. `picks` may hold weights (batch, 1, candidates) for a choice,
    with the margin to hold them to.

    The context may be a prefix of the graph's rows. Prefixes of several lengths come as masked arrays, from `prefixes`.
    """

    def __init__(
        self, x: Array, y: Array, queries: Array, symbols: Mapping[Expr, Expr] | None = None, precise: bool = False
    ) -> None:
        self.precise, self.symbols = precise, dict(symbols or {})
        self.batch, self.tokens = len(x), x.shape[1] + queries.shape[1]
        self.n, self.present = x.shape[1], ~np.ma.getmaskarray(x)[:, :, 0] if np.ma.isMaskedArray(x) else None
        x, y, queries = map(np.asarray, (x, y, queries))
        y = y[..., None] if y.ndim == 2 else y
        lift = np.frompyfunc(mpmath.mpf, 1, 1) if precise else np.asarray
        self.known: dict[g.Node, Any] = {
            g.One(): lift(np.ones((self.batch, 1, 1))),
            g.Features(x.shape[2]): lift(np.concatenate([x, queries], axis=1) if queries.shape[1] else x),
            g.Label(y.shape[2]): lift(np.pad(y, ((0, 0), (0, queries.shape[1]), (0, 0)))),
        }
        self.forms: dict[g.Form, Array] = {}
        self.numbers: dict[Coefficient, Any] = {}
        self.unsettled: list[g.Loop] = []
        self.slow: list[g.Loop] = []
        self.picks: dict[Choice, tuple[Array, float]] = {}
        self.aimed = True  # a state that stands for a fixed point means that, and not what it computes
        self.outer: Interpreter | None = None
        self.level = -1

    def form(self, form: g.Form) -> Array:
        if self.outer is not None and self.level not in g.free(form):
            return self.outer.form(form)
        if form not in self.forms:
            self.forms[form] = self._sum(form)
        return self.forms[form]

    def _sum(self, form: g.Form) -> Array:
        total = None
        with np.errstate(all="ignore"), g.deep_recursion() if self.outer is None else contextlib.nullcontext():
            for atom, c in form:
                value, factor = self.node(atom), self.number(c)
                term = value @ factor if isinstance(c, Matrix) else value if c is UNIT else value * factor
                total = term if total is None else total + term
        return np.repeat(self.node(g.One()) * 0, form.width, axis=2) if total is None else total

    def node(self, node: g.Node) -> Any:
        if self.outer is not None and self.level not in node.free:
            return self.outer.node(node)
        if node not in self.known:
            self.known[node] = self._evaluate(node)
        return self.known[node]

    def number(self, c: Coefficient) -> Any:
        if c not in self.numbers:
            if isinstance(c, Matrix):
                self.numbers[c] = np.zeros((c.columns, c.rows), object if self.precise else float)
                for i, j, value in c.entries:
                    self.numbers[c][j, i] = self.number(value)
            else:
                value = c.xreplace(self.symbols)
                self.numbers[c] = mpmath.mpf(value.evalf(mpmath.mp.dps + 5)) if self.precise else float(value)
        return self.numbers[c]

    @singledispatchmethod
    def _evaluate(self, node: g.Node) -> Any:
        raise TypeError(f"{type(node).__name__} has no value here")

    @_evaluate.register
    def _(self, node: g.State) -> Any:
        raise InputError("a stored value reads a loop's state outside that loop", "compile the model again")

    @_evaluate.register
    def _(self, node: g.Map) -> Any:
        t = self.form(node.argument)
        total = 0 * t
        if node.curve.smooth != 0:
            total = numeric(node.curve.smooth.xreplace(self.symbols), self.precise)(t)
        for side, knot, weight in node.curve.ramps:
            total = total + np.maximum(side * t - self.number(knot), 0) * self.number(weight)
        return total

    @_evaluate.register
    def _(self, node: g.Product) -> Any:
        return self.form(node.left) * self.form(node.right)

    @_evaluate.register
    def _(self, node: g.Inner) -> Any:
        left, right = sorted((self.form(node.left), self.form(node.right)), key=lambda side: -side.shape[1])
        return left @ right.swapaxes(1, 2) if right.shape[1] == 1 else (left * right).sum(axis=2, keepdims=True)

    @_evaluate.register
    def _(self, node: g.Mean) -> Any:
        weight, value = (self.rows(form, node.rows) for form in node.operands)
        weight, count = self.without_absent(weight, node.rows), self.count(node.rows)
        total = weight.swapaxes(1, 2) @ value if weight.shape[2] == 1 else (weight * value).sum(axis=1, keepdims=True)
        return total / count

    @_evaluate.register
    def _(self, node: g.Pairing) -> Any:
        """The last axis runs over the rows."""
        return self.form(node.query) @ self.rows(node.key, node.rows).swapaxes(1, 2)

    @_evaluate.register
    def _(self, node: g.Attend) -> Any:
        values = self.without_absent(self.rows(node.value, node.rows), node.rows)
        if (score := node.score) is not None and score.key.width < values.shape[1]:  # linear in the rows
            gram = self.rows(score.key, node.rows).swapaxes(1, 2) @ values / self.count(node.rows)
            return np.broadcast_to(self.form(score.query) @ gram, (self.batch, self.tokens, node.width))
        weights = np.broadcast_to(self.form(node.weight), (self.batch, self.tokens, values.shape[1]))
        return weights @ values / self.count(node.rows)

    @_evaluate.register
    def _(self, node: MatrixProduct) -> Any:
        left, right = (self.form(side) for side in node.operands)
        product = right.reshape(*right.shape[:2], -1, node.size) @ left.reshape(self.batch, 1, node.size, node.size)
        return product.reshape(right.shape)

    @_evaluate.register(g.Note)
    @_evaluate.register(Given)
    @_evaluate.register(ConsensusPoint)
    @_evaluate.register(Stationary)
    def _(self, node: g.Node) -> Any:
        return self.form(node.operands[0])

    @_evaluate.register
    def _(self, node: Solved) -> Any:
        return self.node(node.target) if self.aimed else self.form(node.estimate)

    @_evaluate.register
    def _(self, node: LogDet) -> Any:
        if not self.aimed:
            return self.form(node.estimate)
        x, lams = self.rows(node.x, node.rows), [self.number(lam) for lam in node.lams]
        grams, identity = (
            self.without_absent(x, node.rows).swapaxes(1, 2) @ x / self.count(node.rows),
            np.eye(node.x.width),
        )
        if self.precise:
            return np.array(
                [[[mpmath.log(mpmath.det(mpmath.matrix(identity + gram / lam))) for lam in lams]] for gram in grams]
            )
        return np.stack([np.linalg.slogdet(identity + grams / lam)[1] for lam in lams], axis=1)[:, None]

    @_evaluate.register
    def _(self, node: Softmax) -> Any:
        if not self.aimed:
            return self.form(node.estimate)
        scores = self.form(node.scores)
        powers = numeric(_EXP, self.precise)(scores - scores.max(axis=2, keepdims=True))
        return powers / powers.sum(axis=2, keepdims=True)

    @_evaluate.register
    def _(self, node: Choice) -> Any:
        losses = np.concatenate([self.form(loss) for loss in node.losses], axis=2)
        excess = np.maximum(losses[..., None] - losses[..., None, :], 0)
        votes = np.maximum(2 - excess.sum(axis=3) / self.number(node.ramp), 0)
        weights = np.diff(np.minimum(np.cumsum(votes, axis=2), 1), axis=2, prepend=0)
        if node not in self.picks:
            return weights
        picked, margin = self.picks[node]
        kept = np.where(excess.max(axis=3) <= margin, np.maximum(picked, 0) + 0 * losses, 0 * losses)
        kept = np.where(kept.sum(axis=2, keepdims=True) > 0, kept, weights)
        return kept / kept.sum(axis=2, keepdims=True)

    @_evaluate.register
    def _(self, node: Blend) -> Any:
        weights = self.form(node.weights)
        return sum(weights[..., [i]] * self.form(candidate) for i, candidate in enumerate(node.candidates))

    @_evaluate.register
    def _(self, node: Test) -> Any:
        share = (self.form(node.value) - self.number(EDGE)) / self.number(1 - 2 * EDGE)
        return np.minimum(np.maximum(share, 0), 1)

    @_evaluate.register
    def _(self, node: When) -> Any:
        share = self.node(node.test)
        sides = zip((share, 1 - share), node.operands, strict=True)
        return sum(np.where(weight == 0, 0 * weight, weight * self.form(form)) for weight, form in sides)

    def taken(self, guards: frozenset[g.Node]) -> Array:
        """On which data sets all of these branches have a share."""
        found = np.ones(self.batch, bool)
        for branch in (guard for guard in guards if isinstance(guard, Branch)):
            with np.errstate(all="ignore"):
                share = self.node(branch.test)[:, 0, 0]
            found &= share > 0 if branch.side else share < 1
        return found

    @_evaluate.register
    def _(self, node: g.Result) -> Any:
        aim = node.loop.aim if self.aimed else None
        return self.node(aim.target) if aim and aim.index == node.index else self.node(node.loop)[node.index]

    @_evaluate.register
    def _(self, node: g.Loop) -> Any:
        if node.endless:
            return self.accepted(node, self.settle(node))
        state = self.shaped(node, node.starts)
        for phase in node.phases:
            for _ in range(phase.count or 0):
                state = self.step(node, phase, state)
        return state

    def rows(self, form: g.Form, rows: g.Rows) -> Array:
        value = np.broadcast_to(self.form(form), (self.batch, self.tokens, form.width))
        return value[:, self.places(rows)]

    @property
    def lengths(self) -> Array:
        """Each data set's number of rows."""
        return np.full(self.batch, self.n) if self.present is None else np.asarray(self.present.sum(axis=1))

    def places(self, rows: g.Rows) -> slice | Array:
        """Those of the rows that the context has."""
        start, stop, step = rows.ranges[0]
        return slice(start, min(stop, self.n), step) if len(rows.ranges) == 1 else rows.indices[rows.indices < self.n]

    def count(self, rows: g.Rows) -> Any:
        """How many of the rows the context has: a number, or (batch, 1, 1). It is NaN for none, as a mean then is."""
        if self.present is None:
            return int(np.searchsorted(rows.indices, self.n)) or np.nan
        counts = self.present[:, self.places(rows)].sum(axis=1)[:, None, None]
        return np.where(counts > 0, counts, np.nan)

    def without_absent(self, value: Array, rows: g.Rows) -> Array:
        """A value at the rows, with 0 at those beyond a prefix."""
        return value if self.present is None else value * self.present[:, self.places(rows), None]

    def accepted(self, loop: g.Loop, state: list[Array]) -> list[Array]:
        """What the search found is taken for the fixed point."""
        return state

    def start(self, loop: g.Loop) -> list[Array]:
        """Where the search for the fixed point begins."""
        return self.shaped(loop, loop.starts)

    def minimizer_norm(self, loop: g.Loop) -> Array:
        """The norm of the step's fixed point, for each data set; NaN where none is found."""
        return np.asarray(np.linalg.norm((self.node(loop) if loop.endless else self.settle(loop))[0][:, 0], axis=1))

    def settle(self, loop: g.Loop) -> list[Array]:
        """The fixed point of the loop's step, whatever its count."""
        starts, taken = self.start(loop), self.taken(loop.guards)
        if not taken.all():
            states = [np.array(start) for start in starts]
            for state, found in zip(states, self.only(taken).settle(loop) if taken.any() else (), strict=False):
                state[taken] = found
            return states
        cuts = np.cumsum([start[0].size for start in starts])[:-1]

        def unpack(flat: Array) -> list[Array]:
            parts = zip(np.split(flat, cuts, 1), starts, strict=True)
            return [part.reshape(-1, *start.shape[1:]) for part, start in parts]

        def pack(state: list[Array]) -> Array:
            return np.concatenate([part.reshape(len(part), -1) for part in state], axis=1)

        def system_of(chosen: Array) -> System:
            some, forms = self if len(chosen) == self.batch else self.only(chosen), moves(loop)

            def largest(size: Callable[[Terms, g.Form], Array], flat: Array) -> Array:
                terms = Terms(some.within(loop, unpack(flat)))
                return np.asarray(np.max([size(terms, form).max(axis=(1, 2)) for form in forms], axis=0))

            sizes = (functools.partial(largest, size) for size in (Terms.of, Terms.pull))
            return System(lambda flat: pack(some.within(loop, unpack(flat)).shaped(loop, forms)), *sizes)

        with np.errstate(all="ignore"):
            found, settled = fixed_point(system_of, pack(starts), loop.rate is not None)
            if not settled.all():
                self.unsettled.append(loop)
                self.slow.extend([loop] * bool(system_of(np.flatnonzero(~settled)).crawls(found[~settled]).all()))
                found[~settled] = np.nan
        return unpack(found)

    def only(self, chosen: Array) -> Interpreter:
        """The same scope on some of the data sets."""
        some = copy.copy(self)
        some.batch, some.outer = len(np.arange(self.batch)[chosen]), self.outer and self.outer.only(chosen)
        some.present = None if self.present is None else self.present[chosen]
        some.forms, some.picks = {}, {node: (picked[chosen], margin) for node, (picked, margin) in self.picks.items()}
        some.known = {
            node: [state[chosen] for state in value] if isinstance(node, g.Loop) else value[chosen]
            for node, value in self.known.items()
        }
        return some

    def shaped(self, loop: g.Loop, forms: tuple[g.Form, ...]) -> list[Array]:
        return [
            np.broadcast_to(self.form(form), (self.batch, self.tokens if state.per_row else 1, state.width))
            for state, form in zip(loop.states, forms, strict=True)
        ]

    def within(self, loop: g.Loop, state: list[Array]) -> Interpreter:
        """The loop's body, at this state."""
        inside = copy.copy(self)
        inside.outer, inside.level, inside.known = self, loop.level, dict(zip(loop.states, state, strict=True))
        inside.forms = {}
        return inside

    def scopes(self, loop: g.Loop, phase: int) -> Iterator[Interpreter]:
        """The loop's body at each step of one phase, or at the fixed point."""
        if loop.endless:
            yield self.within(loop, self.node(loop))
            return
        state = self.shaped(loop, loop.starts)
        for index, part in enumerate(loop.phases[: phase + 1]):
            for _ in range(part.count or 0):
                body = self.within(loop, state)
                if index == phase:
                    yield body
                state = body.shaped(loop, part.updates)

    def step(self, loop: g.Loop, phase: g.Phase, state: list[Array]) -> list[Array]:
        return self.within(loop, state).shaped(loop, phase.updates)
