"""Which register holds each value, and when it can be read."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, TypeAlias

from tfcompile.compiler.lowering.names import Namer
from tfcompile.compiler.style import Style
from tfcompile.errors import CertificationError
from tfcompile.ir import circuit as c
from tfcompile.ir import graph as g
from tfcompile.ir.choices import Branch, Given, Stage, innermost
from tfcompile.ir.constants import UNIT
from tfcompile.ir.linear import Coefficient, single
from tfcompile.ir.llama import Polynomial
from tfcompile.ir.naming import Naming
from tfcompile.ir.printer import Printer
from tfcompile.ir.program import Graph
from tfcompile.ir.registers import Positions, Side
from tfcompile.ir.solvers import Checked

Last: TypeAlias = tuple[c.Register, Coefficient, c.Piece, g.Form | None]  # a write in the last layer of a step


@dataclass
class Lowering:
    """What all scopes share."""

    graph: Graph
    printer: Printer
    counts: Mapping[str, int]
    style: Style
    piece_of: Callable[[g.Node, Scope], c.Piece]
    by_heads: Callable[[g.Node], bool]
    lower_loop: Callable[[Scope, g.Loop], None]
    namer: Namer = field(default_factory=Namer)
    outside: dict[g.Rows, c.Register] = field(default_factory=dict)
    sites: dict[str, g.Form] = field(default_factory=dict)
    holdings: list[c.Holding] = field(default_factory=list)
    begun: list[g.Form] = field(default_factory=list)  # the values whose operands are being lowered
    branch: Branch | None = None  # the one that is being lowered
    side: Side | None = None  # where a decoder wants the per-row value that is being lowered

    @cached_property
    def naming(self) -> Naming:
        return Naming(self.graph)

    @cached_property
    def nodes(self) -> frozenset[g.Node]:
        return frozenset(self.graph.nodes)

    @contextlib.contextmanager
    def inside(self, branch: Branch | None) -> Iterator[None]:
        before, self.branch = self.branch, branch
        yield
        self.branch = before

    @contextlib.contextmanager
    def at(self, side: Side | None) -> Iterator[None]:
        before, self.side = self.side, side
        yield
        self.side = before

    def side_of(self, like: g.Node | g.Form) -> Side | None:
        """In a branch, the rows have a constant 1 of their own."""
        return self.side if like.per_row or (self.side is Side.ROW and self.branch is not None) else None

    def name(self, form: g.Form) -> str:
        """A value's or an output's name, where the form is all that varies in it."""
        given = [
            *((name, place.form) for name, place in self.graph.names),
            *((o.name, o.form) for o in self.graph.outputs),
        ]
        named = (name for name, whole in given if whole.only(lambda atom: atom is not g.One()).ratio(form) == 1)
        return next(named, self.printer.form(form))


class Held:
    """The register of each value. A decoder has one for each side that a per-row value is wanted at."""

    def __init__(self, shared: Lowering) -> None:
        self._shared, self._registers = shared, dict[tuple[g.Form, Side | None], c.Register]()

    def _key(self, form: g.Form) -> tuple[g.Form, Side | None]:
        return form, self._shared.side if form.per_row else None

    def __contains__(self, form: g.Form) -> bool:
        return self._key(form) in self._registers

    def __getitem__(self, form: g.Form) -> c.Register:
        return self._registers[self._key(form)]

    def __setitem__(self, form: g.Form, register: c.Register) -> None:
        self._registers[self._key(form)] = register


@dataclass
class Scope:
    """The top level, or one phase of a loop. Phases take their temporaries from a common `pool`."""

    shared: Lowering
    outer: Scope | None
    level: int
    site: str
    pool: list[c.Register] = field(default_factory=list)
    items: list[c.Item] = field(default_factory=list)
    temporaries: list[c.Register] = field(default_factory=list)
    ready: dict[c.Register, int] = field(default_factory=dict)  # when each register written here can be read
    gated: dict[tuple[g.Form, Branch, Side | None], c.Register] = field(default_factory=dict)
    names: list[tuple[str, g.Form]] = field(default_factory=list)  # that the program gives in this scope
    kept: list[g.Form] = field(default_factory=list)
    loop: g.Loop | None = None
    pools: ClassVar[bool] = True  # whether a head can average the tokens' copies of a value

    def __post_init__(self) -> None:
        self.held = Held(self.shared)

    def start(self) -> None:
        """Gives the inputs the first registers."""
        for node in self.shared.graph.inputs:
            self.held[single(node)] = self._register(node, self.shared.printer.name(node))

    def positions(self) -> Positions | None:
        """The registers that say where a token is, once all else is lowered."""
        return None

    def piece_of(self, node: g.Node) -> c.Piece:
        return self.shared.piece_of(node, self)

    def summed(self, form: g.Form) -> c.Piece:
        """The neurons that add up a form's terms."""
        return c.Activation(None, self.read(form), "")

    def lower_loop(self, loop: g.Loop, wanted: g.Node) -> None:
        self.shared.lower_loop(self, loop)

    def can_keep(self, form: g.Form) -> bool:
        """Whether a named value can have a register of its own."""
        return True

    def adds_directly(self, node: g.Node) -> bool:
        """Whether one write by heads gives the node, which can then go straight into a loop's state."""
        return self.shared.by_heads(node)

    def into_state(self, register: c.Register, writes: list[Last]) -> list[Last]:
        """The writes that end a step of a loop, for one of its states."""
        return writes

    def flag(self, rows: g.Rows) -> None:
        """Makes sure of the register that is 1 outside these rows."""
        if rows not in self.shared.outside:
            self.shared.outside[rows] = self.shared.namer.register(1, True, f"outside {self.shared.printer.rows(rows)}")

    @property
    def naming(self) -> Naming:
        """The names for labels."""
        return self.shared.naming.within(self.loop)

    def read(self, form: g.Form) -> c.Read:
        if (found := self.named_in(form)) is not None:
            return single(self.hold(found[0])).times(found[1]) + self.read(form - found[0].times(found[1]))
        if self.outer is not None and self.level not in g.free(form):
            # A per-row difference that every step reads is stored once: its terms may be far larger than it is.
            if form.per_row and sum(a.width == form.width and a is not g.One() for a in form.atoms) > 1:
                return single(self.outer.hold(form))
            return self.outer.read(form)
        return single(self.hold(form)) if form in self.held else form.substitute(self._read_atom)

    def _read_atom(self, node: g.Node) -> c.Read:
        """A checked value has no register: the checker takes it from its solver's last."""
        return self.read(node.estimate) if isinstance(node, Checked) else single(self.hold(single(node)))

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
                    self.lower_loop(node.loop, node)
                else:
                    self.shared.begun.append(form)
                    self.held[form] = self._computed(form)
                    self.shared.begun.pop()
                    if not isinstance(node, Stage | Branch):
                        self._note(form)
        return self.held[form] if own is self.shared.branch else self._let_in(form)

    def _computed(self, form: g.Form) -> c.Register:
        node = form.atoms[0]
        piece = self.piece_of(node) if form is single(node) else self.summed(form)
        return self._stored(piece, form, self.shared.name(form), self.naming.form(form))

    def enter(self, loop: g.Loop | None, phase: int) -> None:
        """Without reuse, each named value gets a register, which all that is built on it then reads."""
        self.loop = loop
        self.names = [(name, at.form) for name, at in self.shared.graph.names if (at.loop, at.phase) == (loop, phase)]
        forms = [form for _, form in self.names if form not in self.held and g.constants(form) is None]
        forms = list(filter(self.can_keep, forms))
        kept = [*forms, *(self.outer.kept if self.outer else ())] * (not self.shared.style.reuse)
        self.kept = sorted(kept, key=lambda form: -len(form.terms))

    def note_names(self, loop: g.Loop | None) -> None:
        for name, form in self.names:
            if form in self.kept:
                with self.shared.inside(self.shared.branch if loop else innermost(g.guards(form))):
                    self.hold(form)
            # In a step, the terms of a sum change at different times.
            if (read := self._existing(form)) is not None and (loop is None or len(read.terms) == 1):
                self.shared.namer.note(name, read, loop)

    def named_in(self, form: g.Form) -> tuple[g.Form, Coefficient] | None:
        """A kept value of which the form holds a multiple."""
        for kept in (kept for kept in self.kept if kept not in self.shared.begun):
            varying = kept.only(lambda atom: atom is not g.One())
            if (scale := form.only(varying.atoms.__contains__).ratio(varying)) is not None:
                return kept, scale
            if len(kept.terms) == 1 and kept is single(atom := kept.atoms[0]) and atom in form.atoms:
                return kept, form.coefficient(atom)
        return None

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

    def _stored(self, piece: c.Piece, form: g.Form, name: str, label: str) -> c.Register:
        target = self.temporary(form, name, label)
        self.write(self.earliest(piece), target, UNIT, piece, form)
        return target

    def _let_in(self, form: g.Form) -> c.Register:
        """A copy of a value from outside the current branch."""
        if (branch := self.shared.branch) is None:
            raise CertificationError("a value of one branch is needed in another", "compute it before tfc.when")
        if (key := (form, branch, self.shared.side_of(form))) not in self.gated:
            name = f"{self.shared.printer.form(form, True)}@{self.shared.printer.name(branch)}"
            self.shared.sites[name] = form
            with self.shared.inside(branch.outer):
                gate = c.Gate(single(self.hold(form)), self.read(single(branch)), False, name)
            target = self.temporary(form, name, f"{self.naming.form(form, True)}@{self.naming.name(branch)}")
            with self.shared.inside(branch.outer):
                self.write(self.earliest(gate), target, UNIT, gate, form)
            self.gated[key] = target
        return self.gated[key]

    def unit(self, piece: c.Piece) -> c.Register | None:
        return None if self.shared.branch is None or isinstance(piece, c.Clear) else self.hold(g.ONE)

    def temporary(self, like: g.Node | g.Form, name: str, label: str) -> c.Register:
        side = self.shared.side_of(like)
        shape = like.width, like.per_row or side is not None, side
        spare = (r for r in self.pool if (r.width, r.per_row, r.side) == shape and r not in self.temporaries)
        if (register := next(spare, None)) is None:
            self.pool.append(register := self._register(like, name, label))
        self.temporaries.append(register)
        return register

    def _register(self, like: g.Node | g.Form, name: str, label: str = "") -> c.Register:
        side = self.shared.side_of(like)
        copies = self.shared.graph.n if side is Side.COLUMN else 1
        return self.shared.namer.register(like.width, like.per_row, name, label, side, copies)

    def earliest(self, piece: c.Piece) -> int:
        needed = [*(register for read in piece.reads for register in read.atoms), *filter(None, [self.unit(piece)])]
        time = max((self.ready.get(register, 0) for register in needed), default=0)
        return time + (time % 2 == piece.attends)

    def write(
        self,
        time: int,
        target: c.Register,
        gain: Coefficient,
        piece: c.Piece,
        form: g.Form | None,
        identity: g.Node | None = None,
    ) -> None:
        printer, node = self.naming, form.atoms[0] if form is not None and form.terms else None
        if form is None or node is None:
            label = f"{'clear' if isinstance(piece, c.Clear) else 'update'} {self.shared.namer.labels[target]}"
        elif type(piece) is c.Activation and piece.curve is None:
            label = f"copy {printer.form(form)}"
        elif isinstance(piece, Polynomial) and form is not single(node):
            label = f"add up {printer.form(form)}"
        elif isinstance(piece, c.Synchronize):
            label = f"pool the copies of {printer.form(form)}"
        elif isinstance(piece, c.Gate):
            label = f"let {printer.form(form)} into its branch"
        elif isinstance(node, Stage | Branch):
            label = printer.name(node)
        else:
            label = printer.equation(node)
        source = self.shared.graph.sources.get(node.choice if isinstance(node, Stage) else node) if node else None
        self.items.append(c.Write(time, target, gain, piece, label, source, self.unit(piece), identity))
        self.ready[target] = max(time + 1, self.ready.get(target, 0))

    def site_of(self, node: g.Node, within: g.Node | None = None) -> str:
        names = [self.shared.printer.name(part) for part in (node, within) if part is not None]
        site = " in ".join([*names, self.site] if self.site else names)
        self.shared.sites[site] = single(node)
        return site
