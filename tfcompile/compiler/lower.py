"""Lowers a graph to a circuit: a piece for each node, at the earliest half-layer that its operands allow.

Independent branches thus share layers, and loops run side by side. What a loop does not change is computed before it.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import singledispatchmethod
from typing import Any, cast

from tfcompile.compiler.style import Style
from tfcompile.compiler.updates import Update, by_heads
from tfcompile.compiler.views import Namer
from tfcompile.errors import CertificationError
from tfcompile.ir import circuit as c
from tfcompile.ir import graph as g
from tfcompile.ir.choices import Blend, Branch, Choice, Given, Stage, Test, When, both_shares, innermost
from tfcompile.ir.constants import UNIT, is_irrational
from tfcompile.ir.estimates import Agreed, LogDet, Stationary
from tfcompile.ir.linear import Coefficient, Matrix, compose, single, zero
from tfcompile.ir.plan import Plan
from tfcompile.ir.printer import Printer
from tfcompile.ir.program import Graph

_Last = tuple[c.Register, Coefficient, c.Piece, g.Form | None]  # a write in the last layer of a step
_FEW_RAMPS = 4  # an exact curve this small always goes into heads, which saves a layer


def lower(graph: Graph, counts: Mapping[str, int], style: Style) -> c.Circuit:
    """`counts` gives the steps of fixed-point loops."""
    return _lowered(_Lowering(graph, Printer(graph), counts, style))


def sites(graph: Graph, style: Style) -> dict[str, g.Form]:
    """What is computed at each site of the plan."""
    _lowered(shared := _Lowering(graph, Printer(graph), {}, style))
    return shared.sites


def _lowered(shared: _Lowering) -> c.Circuit:
    graph = shared.graph
    top = _Scope(shared, None, -1, "")
    for node in graph.inputs:
        top.held[single(node)] = shared.namer.register(node, shared.printer.name(node))
    outputs = tuple(top.read(output.form) for output in graph.outputs)
    for output, read in zip(graph.outputs, outputs, strict=True):
        shared.namer.note(output.name, read, None)
    top.note_names(None, 0)
    registers, names = zip(*shared.namer.registers.items(), strict=True)
    outside, plan = tuple(shared.outside.items()), Plan({}, {}, {})
    return c.Circuit(
        registers, names, outside, tuple(top.items), outputs, plan, tuple(shared.holdings), shared.namer.views()
    )


@dataclass
class _Lowering:
    graph: Graph
    printer: Printer
    counts: Mapping[str, int]
    style: Style
    namer: Namer = field(default_factory=Namer)
    outside: dict[g.Rows, c.Register] = field(default_factory=dict)
    sites: dict[str, g.Form] = field(default_factory=dict)
    holdings: list[c.Holding] = field(default_factory=list)
    branch: Branch | None = None  # the one that is being lowered

    @contextlib.contextmanager
    def inside(self, branch: Branch | None) -> Iterator[None]:
        before, self.branch = self.branch, branch
        yield
        self.branch = before

    def name(self, form: g.Form) -> str:
        """A value's or an output's name, where the form is all that varies in it."""
        given = [
            *((name, place.form) for name, place in self.graph.names),
            *((o.name, o.form) for o in self.graph.outputs),
        ]
        named = (name for name, whole in given if whole.only(lambda atom: atom is not g.One()).ratio(form) == 1)
        return next(named, self.printer.form(form))


@dataclass
class _Scope:
    """The top level, or one phase of a loop. Phases take their temporaries from a common `pool`."""

    shared: _Lowering
    outer: _Scope | None
    level: int
    site: str
    pool: list[c.Register] = field(default_factory=list)
    held: dict[g.Form, c.Register] = field(default_factory=dict)
    items: list[c.Item] = field(default_factory=list)
    temporaries: list[c.Register] = field(default_factory=list)
    ready: dict[c.Register, int] = field(default_factory=dict)  # when each register written here can be read
    gated: dict[tuple[g.Form, Branch], c.Register] = field(default_factory=dict)

    def read(self, form: g.Form) -> c.Read:
        if self.outer is not None and self.level not in g.free(form):
            # A per-row difference that every step reads is stored once: its terms may be far larger than it is.
            if form.per_row and sum(a.width == form.width and a is not g.One() for a in form.atoms) > 1:
                return single(self.outer.hold(form))
            return self.outer.read(form)
        return single(self.hold(form)) if form in self.held else form.substitute(lambda a: single(self.hold(single(a))))

    def hold(self, form: g.Form) -> c.Register:
        """A register that holds the form, and that the current branch may read."""
        if self.outer is not None and self.level not in g.free(form):
            return self.outer.hold(form)
        own = self.shared.branch if self.outer is not None else innermost(g.guards(form))
        if form not in self.held:
            node = form.atoms[0]
            alone = form is single(node)
            with self.shared.inside(node.branch.outer if alone and isinstance(node, Given) else own):
                if alone and isinstance(node, g.Result):
                    self._loop(node.loop)
                else:
                    piece = self.piece(node) if alone else c.Bank(None, self.read(form), "")
                    self.held[form] = self._stored(piece, form, self.shared.name(form))
                    if not isinstance(node, Stage | Branch):
                        self._note(form)
        return self.held[form] if own is self.shared.branch else self._let_in(form)

    def note_names(self, loop: g.Loop | None, phase: int) -> None:
        """The values that the program names in this scope. Without reuse, each is stored if nothing else stores it."""
        for name, place in self.shared.graph.names:
            if (place.loop, place.phase) == (loop, phase):
                if not self.shared.style.reuse and self._existing(place.form) is None:
                    with self.shared.inside(self.shared.branch if loop else innermost(g.guards(place.form))):
                        self.read(place.form)
                if (read := self._existing(place.form)) is not None:
                    self.shared.namer.note(name, read, loop)

    def _existing(self, form: g.Form) -> c.Read | None:
        """From the registers that there are, if they suffice."""
        if self.outer is not None and self.level not in g.free(form):
            return self.outer._existing(form)
        if form in self.held:
            return single(self.held[form])
        found = {a: read for a in form.atoms if form is not single(a) and (read := self._existing(single(a)))}
        return form.substitute(found.__getitem__) if len(found) == len(form.atoms) else None

    def _note(self, form: g.Form) -> None:
        self.shared.holdings.append(c.Holding(form, self.held[form], self.ready[self.held[form]], self.site))

    def _stored(self, piece: c.Piece, form: g.Form, name: str) -> c.Register:
        target = self.temporary(form, name)
        self.write(self.earliest(piece), target, UNIT, piece, form)
        return target

    def _let_in(self, form: g.Form) -> c.Register:
        """A copy of a value from outside the current branch."""
        if (branch := self.shared.branch) is None:
            raise CertificationError("a value of one branch is needed in another", "compute it before tfc.when")
        if (form, branch) not in self.gated:
            name = f"{self.shared.printer.form(form, True)}@{self.shared.printer.name(branch)}"
            self.shared.sites[name] = form
            with self.shared.inside(branch.outer):
                gate = c.Gate(single(self.hold(form)), self.read(single(branch)), False, name)
                self.gated[form, branch] = self._stored(gate, form, name)
        return self.gated[form, branch]

    def unit(self, piece: c.Piece) -> c.Register | None:
        return None if self.shared.branch is None or isinstance(piece, c.Clear) else self.hold(g.ONE)

    def temporary(self, like: g.Node | g.Form, name: str) -> c.Register:
        spare = (
            r for r in self.pool if (r.width, r.per_row) == (like.width, like.per_row) and r not in self.temporaries
        )
        if (register := next(spare, None)) is None:
            self.pool.append(register := self.shared.namer.register(like, name))
        self.temporaries.append(register)
        return register

    def earliest(self, piece: c.Piece) -> int:
        needed = [*(register for read in piece.reads for register in read.atoms), *filter(None, [self.unit(piece)])]
        time = max((self.ready.get(register, 0) for register in needed), default=0)
        return time + (time % 2 == piece.attends)

    def write(self, time: int, target: c.Register, gain: Coefficient, piece: c.Piece, form: g.Form | None) -> None:
        printer, node = self.shared.printer, form.atoms[0] if form is not None and form.terms else None
        if form is None or node is None:
            label = f"clear {self.shared.namer.registers[target]}"
        elif type(piece) is c.Bank and piece.curve is None:
            label = f"copy {printer.form(form)}"
        elif isinstance(piece, c.Pool):
            label = f"pool the copies of {printer.form(form)}"
        elif isinstance(piece, c.Gate):
            label = f"let {printer.form(form)} into its branch"
        elif isinstance(node, Stage | Branch):
            label = printer.name(node)
        else:
            label = f"{printer.name(node)} = {printer.definition(node)}"
        source = self.shared.graph.sources.get(node.choice if isinstance(node, Stage) else node) if node else None
        self.items.append(c.Write(time, target, gain, piece, label, source, self.unit(piece)))
        self.ready[target] = time + 1

    def _site(self, node: g.Node, within: g.Node | None = None) -> str:
        names = [self.shared.printer.name(part) for part in (node, within) if part is not None]
        site = " in ".join([*names, self.site] if self.site else names)
        self.shared.sites[site] = single(node)
        return site

    @singledispatchmethod
    def piece(self, node: g.Node) -> c.Piece:
        raise TypeError(f"{type(node).__name__} is computed by no piece")

    @piece.register
    def _(self, node: g.Map) -> c.Piece:
        return c.Bank(node.curve, self.read(node.argument), self._site(node))

    @piece.register(g.Product)
    @piece.register(g.Inner)
    def _(self, node: g.Product | g.Inner) -> c.Piece:
        left, right, inner = self.read(node.left), self.read(node.right), isinstance(node, g.Inner)
        return (c.Times if by_heads(node) else c.Squares)(left, right, inner, self._site(node))

    @piece.register(g.Mean)
    @piece.register(g.Attend)
    def _(self, node: g.Mean | g.Attend) -> c.Piece:
        if node.rows not in self.shared.outside:
            name = f"outside {self.shared.printer.rows(node.rows)}"
            self.shared.outside[node.rows] = self.shared.namer.register(g.Label(1), name)
        weights, rest = [], node.weight
        for atom, scale in node.weight if node.weight.width == 1 else ():
            if isinstance(atom, g.Map) and not isinstance(scale, Matrix) and self._suits_heads(atom):
                weights.append(c.Weight(scale, atom.curve, *self._score(atom.argument), self._site(atom, node)))
                rest -= g.form(atom).times(scale)
        if rest.terms:
            weights.append(c.Weight(UNIT, None, *self._score(rest), self._site(node)))
        return c.Average(node.rows, tuple(weights), self.read(node.value))

    @piece.register
    def _(self, node: Agreed) -> c.Piece:
        mean = cast(c.Average, self.piece(g.Mean(node.rows, g.ONE, node.value)))
        site = self._site(node)
        self.shared.sites[site] = g.form(g.Mean(node.rows, g.ONE, node.value))
        return c.Agree(node.rows, (replace(mean.weights[0], site=site),), mean.value)

    @piece.register(Stationary)
    @piece.register(LogDet)
    def _(self, node: Stationary | LogDet) -> c.Piece:
        return c.Accept(None, self.read(node.estimate), "", node)

    @piece.register
    def _(self, node: Choice) -> c.Piece:
        return c.Shares(self.read(single(Stage(node, "votes"))))

    @piece.register
    def _(self, node: Stage) -> c.Piece:
        if node.kind == "votes":
            return c.Votes(self.read(single(Stage(node.choice, "tally"))))
        return c.Tally(node.choice, tuple(map(self.read, node.choice.losses)), self._site(node.choice))

    @piece.register
    def _(self, node: Blend) -> c.Piece:
        return c.Mix(self.read(node.weights), tuple(map(self.read, node.candidates)), self._site(node))

    @piece.register
    def _(self, node: Test) -> c.Piece:
        return c.Lean(self.read(node.value), self._site(node))

    @piece.register
    def _(self, node: Branch) -> c.Piece:
        return c.Shut(self.read(node.test.value), node.side, self._site(node.test))

    @piece.register
    def _(self, node: Given) -> c.Piece:
        return c.Gate(self.read(node.value), self.read(single(node.branch)), True, self._site(node))

    @piece.register
    def _(self, node: When) -> c.Piece:
        sides = []
        for branch, form in zip(node.branches, node.operands, strict=True):
            with self.shared.inside(branch):
                sides.append(self.read(form))
        return c.Mix(both_shares(self.read(single(node.test)), self.read(g.ONE)), tuple(sides), self._site(node))

    def _is_score(self, node: g.Node) -> bool:
        varies = self.outer is None or self.level in node.free
        by_row = isinstance(node, g.Inner) and node.left.per_row and not node.right.per_row
        return isinstance(node, g.Pairing) or (varies and by_row)

    def _suits_heads(self, node: g.Map) -> bool:
        small = node.curve.smooth == 0 and len(node.curve.ramps) <= _FEW_RAMPS
        paired = any(isinstance(atom, g.Pairing) for atom in node.argument.atoms)  # no register can hold that
        wanted = self.shared.style.attention == "relu" and (small or self.shared.style.functions == "heads")
        return paired or (wanted and any(map(self._is_score, node.argument.atoms)))

    def _score(self, form: g.Form) -> tuple[tuple[tuple[Coefficient, c.Read, c.Read], ...], c.Read]:
        scores = form.only(lambda atom: form.width == 1 and self._is_score(atom))
        sides = (
            (scale, (atom.key, atom.query) if isinstance(atom, g.Pairing) else atom.operands) for atom, scale in scores
        )
        products = tuple((scale, self.read(key), self.read(query)) for scale, (key, query) in sides)
        return products, self.read(form - scores)

    def _loop(self, loop: g.Loop) -> None:
        name, carried = self.shared.printer.name(loop), []
        for index, start in enumerate(loop.starts):
            result = g.Result(loop, index)
            carried.append(self.temporary(result, self.shared.name(single(result))))
            if start.terms:
                copy = c.Bank(None, self.read(start), "")
                self.write(self.earliest(copy), carried[-1], UNIT, copy, start)
        pool: list[c.Register] = []
        rounds, named = [], [len(self.shared.namer.named)]
        for index, phase in enumerate(loop.phases, 1):
            site = name if len(loop.phases) == 1 else f"{name} phase {index}"
            site += f" in {self.site}" if self.site else ""
            body = _Scope(self.shared, self, loop.level, site, pool)
            body.held = {single(state): register for state, register in zip(loop.states, carried, strict=True)}
            layers = body._step(loop, index - 1, carried)
            named.append(len(self.shared.namer.named))
            rounds.append(c.Round(phase.count or self.shared.counts.get(site, 1), layers, tuple(body.items), site))
        touched = c.Repeat(0, loop, tuple(carried), tuple(rounds)).touches
        time = max(self.ready.get(register, 0) for register in touched)
        self.items.append(repeat := c.Repeat(time + time % 2, loop, tuple(carried), tuple(rounds)))
        starts = itertools.accumulate((2 * part.count * part.layers for part in rounds), initial=repeat.time)
        for places, times in zip(itertools.pairwise(named), itertools.pairwise(starts), strict=True):
            self.shared.namer.confine(range(*places), *times)
        for index, register in enumerate(carried):
            self.ready[register] = repeat.end
            self.held[single(g.Result(loop, index))] = register

    def _step(self, loop: g.Loop, index: int, carried: list[c.Register]) -> int:
        """Every state changes in the body's last layer, whose MLP also clears the temporaries. Returns the layers."""
        phase = loop.phases[index]
        uses = Counter(atom for form in phase.updates for atom in form.atoms)
        uses.update(
            atom for node in g.varying(phase.updates, loop.level) for form in node.operands for atom in form.atoms
        )
        updates = [Update.of(state, form, uses) for state, form in zip(loop.states, phase.updates, strict=True)]
        last: list[_Last] = []
        for update, register in zip(updates, carried, strict=True):
            watched = any(update.state in other.inside.atoms for other in updates if other is not update)
            last += self._update(update, register, uses, watched)
        self.note_names(loop, index)
        last += [(register, UNIT, c.Clear(), None) for register in self.temporaries]
        ends = [item.end for item in self.items] + [self.earliest(piece) + piece.attends for _, _, piece, _ in last]
        mlp = max(ends, default=0) | 1
        for register, gain, piece, form in last:
            self.write(mlp - piece.attends, register, gain, piece, form)
        return (mlp + 1) // 2

    def _update(self, update: Update, register: c.Register, uses: Counter[g.Node], watched: bool) -> list[_Last]:
        """Heads add straight into the state's register where they can: a·w + Δ is built as a·(w + Δ/a)."""
        keep: Any = update.inside.coefficient(update.state)
        added, own = zero(register.width), register
        if not isinstance(keep, Matrix) and keep != 0 and not is_irrational(keep) and not watched:
            added = update.inside.only(lambda atom: self.level in atom.free and uses[atom] == 1 and by_heads(atom))
        heads = [(compose(1 / keep, gain), self.piece(atom), single(atom)) for atom, gain in added]
        if heads and (pool := self._pool(update.state, register, heads[0][1])) is not None:
            own = self.temporary(update.state, f"{self.shared.namer.registers[register]} before its MLP")
            heads.append((UNIT, pool, g.form(update.state)))
        writes: list[_Last] = [(own, *write) for write in heads]
        rest = update.inside - added - g.form(update.state).times(keep, register.width)
        if update.outer is not None:
            argument = single(own).times(keep, update.inside.width) + self.read(rest)
            bank = c.Bank(update.outer.curve, argument, self._site(update.outer))
            writes += [(register, UNIT, c.Clear(), None), (register, update.gain, bank, single(update.outer))]
            rest = update.outside
        elif keep != 1 or own is not register:
            writes.append((register, UNIT, c.Clear(), None))
            writes += [(register, keep, c.Bank(None, single(own), ""), single(update.state))] if keep != 0 else []
        return writes + ([(register, UNIT, c.Bank(None, self.read(rest), ""), rest)] if rest.terms else [])

    def _pool(self, state: g.State, register: c.Register, beside: c.Piece) -> c.Pool | None:
        """Softmax heads round so much that copies of a state would drift apart. If that matters, a step pools them."""
        products = (item.piece for item in self.items if isinstance(item, c.Write) and isinstance(item.piece, c.Times))
        mixed = any(register in product.sides[1].atoms for product in products)
        if self.shared.style.attention != "softmax" or not mixed or not isinstance(beside, c.Average):
            return None
        site = f"the copies of {self.shared.printer.name(state)} in {self.site}"
        self.shared.sites[site] = g.form(g.Mean(beside.rows, g.ONE, g.form(state)))
        return c.Pool(beside.rows, (c.Weight(UNIT, None, (), self.read(g.ONE), site),), single(register))
