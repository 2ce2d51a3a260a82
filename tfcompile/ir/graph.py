"""The graph: a program's exact meaning, as linear combinations (forms) of immutable nodes.

A value is a vector of some width, either one for the data set or one for each token. The query's label is 0.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from sympy import Expr

from tfcompile import ambient
from tfcompile.errors import InputError
from tfcompile.format import limits
from tfcompile.format.records import stored_as
from tfcompile.ir.constants import ZERO
from tfcompile.ir.curve import Curve
from tfcompile.ir.interning import Interned
from tfcompile.ir.linear import Linear, entries, single, spread_matrix
from tfcompile.ir.reachability import reachable as reachable
from tfcompile.ir.rows import Rows as Rows


@dataclass(frozen=True, eq=False)
class Node(Interned):
    @property
    def operands(self) -> tuple[Form, ...]:
        return ()

    @property
    def fitted(self) -> list[tuple[Form, Rows]]:
        """The features and rows whose spectrum it depends on by itself."""
        return []

    @cached_property
    def width(self) -> int:
        return max((form.width for form in self.operands), default=1)

    @cached_property
    def per_row(self) -> bool:
        return any(form.per_row for form in self.operands)

    @cached_property
    def children(self) -> tuple[Node, ...]:
        return tuple(dict.fromkeys(atom for form in self.operands for atom in form.atoms))

    @cached_property
    def free(self) -> frozenset[int]:
        """The levels of the loops whose state the node reads."""
        return frozenset().union(*(child.free for child in self.children))

    @cached_property
    def guards(self) -> frozenset[Node]:
        """The branches that must be taken for the node to mean anything."""
        return frozenset().union(*(child.guards for child in self.children))

    @cached_property
    def depth(self) -> int:
        return 1 + max((child.depth for child in self.children), default=0)

    @cached_property
    def order(self) -> tuple[Any, ...]:
        """Sorts a form so that it leads with what varies most: the term that its scale is read from."""
        return not self.per_row, -max(self.free, default=-1), isinstance(self, One), self.depth, self.digest

    def prepare(self) -> None:
        _ = self.order, self.width, self.guards


Form: TypeAlias = Linear[Node]


@stored_as("One")
@dataclass(frozen=True, eq=False)
class One(Node):
    """The constant 1."""


@stored_as("Features", "size")
@dataclass(frozen=True, eq=False)
class Features(Node):
    size: int
    width = property(lambda self: self.size)
    per_row = True


@stored_as("Label", "size")
@dataclass(frozen=True, eq=False)
class Label(Node):
    size: int
    width = property(lambda self: self.size)
    per_row = True


@dataclass(frozen=True, eq=False)
class Note(Node):
    """A value with an assumption or a name, as traced. The normal form keeps those beside the graph."""

    value: Form
    low: float | None
    high: float | None
    labelled: bool
    name: str | None
    operands = property(lambda self: (self.value,))


@stored_as("Map", "curve", "argument")
@dataclass(frozen=True, eq=False)
class Map(Node):
    """A curve applied to each coordinate."""

    curve: Curve
    argument: Form
    operands = property(lambda self: (self.argument,))


@stored_as("Product", "left", "right")
@dataclass(frozen=True, eq=False)
class Product(Node):
    """Coordinate by coordinate; the left side may be a scalar."""

    left: Form
    right: Form
    operands = property(lambda self: (self.left, self.right))

    def __post_init__(self) -> None:
        _same_width(self.left.width in (1, self.right.width))


@stored_as("Inner", "left", "right")
@dataclass(frozen=True, eq=False)
class Inner(Node):
    left: Form
    right: Form
    operands = property(lambda self: (self.left, self.right))
    width = 1

    def __post_init__(self) -> None:
        _same_width(self.left.width == self.right.width)


@stored_as("Mean", "rows", "weight", "value")
@dataclass(frozen=True, eq=False)
class Mean(Node):
    """The mean over rows of weight · value, multiplied as in `Product`."""

    rows: Rows
    weight: Form
    value: Form
    operands = property(lambda self: (self.weight, self.value))
    per_row = False

    def __post_init__(self) -> None:
        _same_width(self.weight.width in (1, self.value.width))


@stored_as("Pairing", "rows", "query", "key")
@dataclass(frozen=True, eq=False)
class Pairing(Node):
    """⟨query, key⟩ for each token's query and each row's key. It has a value only inside the weight of an `Attend`."""

    rows: Rows
    query: Form
    key: Form
    operands = property(lambda self: (self.query, self.key))
    width, per_row = 1, True

    def __post_init__(self) -> None:
        _same_width(self.query.width == self.key.width)


@stored_as("Attend", "rows", "weight", "value")
@dataclass(frozen=True, eq=False)
class Attend(Node):
    """At each token, the mean over rows of weight · value. The weight is a function of pairings with those rows."""

    rows: Rows
    weight: Form
    value: Form
    operands = property(lambda self: (self.weight, self.value))
    per_row = True

    def __post_init__(self) -> None:
        inside = [self.weight, *(form for node in walk([self.weight], _is_scalar_step) for form in node.operands)]
        leaves = (atom for form in inside for atom in form.atoms if not (_is_scalar_step(atom) or atom is One()))
        if any(form.width != 1 for form in inside) or not all(
            isinstance(leaf, Pairing) and leaf.rows is self.rows for leaf in leaves
        ):
            raise InputError("the weight of an attention is no function of its scores")

    @property
    def score(self) -> Pairing | None:
        """The weight, if it is one pairing as it stands: linear attention."""
        return next((a for a in self.weight.atoms if isinstance(a, Pairing) and self.weight is form(a)), None)


def _is_scalar_step(node: Node) -> bool:
    return isinstance(node, Map | Note | Product)


@stored_as("State", "level", "index", "size", "varies")
@dataclass(frozen=True, eq=False)
class State(Node):
    """A value carried by the enclosing loop of the given level."""

    level: int
    index: int
    size: int
    varies: bool
    width = property(lambda self: self.size)
    per_row = property(lambda self: self.varies)
    free = property(lambda self: frozenset([self.level]))


@stored_as("Phase", "count", "updates")
@dataclass(frozen=True, eq=False)
class Phase(Interned):
    """Equal steps of a loop. Without a count, the loop means the steps' fixed point."""

    count: int | None
    updates: tuple[Form, ...]


@stored_as("Aim", "index", "target", "constants")
@dataclass(frozen=True, eq=False)
class Aim(Interned):
    """A loop's state of this index is only a way to compute another loop's fixed point, and means that.

    `constants` are those that the loop was built with, for the rule that checks it.
    """

    index: int
    target: Result
    constants: tuple[Expr, ...]


@stored_as("Loop", "states", "starts", "phases", "rate", "contraction", "aim")
@dataclass(frozen=True, eq=False)
class Loop(Node):
    """`rate` is the step size, where the program says that this is a gradient step; it sets the objective's unit.

    `contraction` is the program's word that no step stretches distances by more.
    """

    states: tuple[State, ...]
    starts: tuple[Form, ...]
    phases: tuple[Phase, ...]
    rate: Expr | None
    contraction: Expr | None
    aim: Aim | None
    operands = property(lambda self: self.starts + tuple(form for phase in self.phases for form in phase.updates))

    def __post_init__(self) -> None:
        counts = [phase.count for phase in self.phases]
        if not self.states or not counts or (counts != [None] and not all(count and count > 0 for count in counts)):
            raise InputError("a loop needs a state, and one fixed point or phases of at least one step")
        limits.within(limits.NESTING, self.level + 1, "the program nests", "loops")
        limits.within(limits.LAYERS, self.steps, "a loop takes", "steps", "take fewer steps")
        if self.level < 0 or any(
            (state.level, state.index) != (self.level, index) for index, state in enumerate(self.states)
        ):
            raise InputError("a loop's states must be numbered in order on one level")
        for forms in (self.starts, *(phase.updates for phase in self.phases)):
            _same_width([form.width for form in forms] == [state.width for state in self.states])
            if any(form.per_row > state.per_row for form, state in zip(forms, self.states, strict=True)):
                raise InputError("a loop puts a per-row value in a shared state")
        if self.aim is not None:
            own, target = self.states[self.aim.index : self.aim.index + 1], self.aim.target
            fitting = [(state.width, state.per_row) for state in own] == [(target.width, target.per_row)]
            if (
                self.aim.index < 0
                or not fitting
                or not target.loop.endless
                or target.loop.aim
                or target.free - self.free
            ):
                raise InputError("a loop stands for something that is no fixed point of its state's shape")

    @property
    def level(self) -> int:
        return self.states[0].level

    @cached_property
    def children(self) -> tuple[Node, ...]:
        """With every state, even one that no step reads."""
        atoms = (atom for form in self.operands for atom in form.atoms)
        return tuple(dict.fromkeys((*self.states, *atoms, *([self.aim.target] if self.aim else []))))

    @cached_property
    def steps(self) -> int:
        """With those of the longest loop inside each; a fixed point counts as one."""
        inner = (varying(phase.updates, self.level) for phase in self.phases)
        longest = (max((node.steps for node in nodes if isinstance(node, Loop)), default=1) for nodes in inner)
        return sum((phase.count or 1) * each for phase, each in zip(self.phases, longest, strict=True))

    @property
    def endless(self) -> bool:
        return self.phases[0].count is None

    @cached_property
    def free(self) -> frozenset[int]:
        inside = frozenset().union(*(free(form) for phase in self.phases for form in phase.updates))
        return (inside - {self.level}).union(*map(free, self.starts))


@stored_as("Result", "loop", "index")
@dataclass(frozen=True, eq=False)
class Result(Node):
    loop: Loop
    index: int
    children = property(lambda self: (self.loop,))
    width = property(lambda self: self.loop.states[self.index].width)
    per_row = property(lambda self: self.loop.states[self.index].per_row)

    def __post_init__(self) -> None:
        if not 0 <= self.index < len(self.loop.states):
            raise InputError("a result names a state that its loop does not have")


def _same_width(holds: bool) -> None:
    if not holds:
        raise InputError("the operands of a node differ in width")


ONE: Form = single(One())


def form(node: Node) -> Form:
    return single(node)


def constant(value: Expr, width: int = 1) -> Form:
    return ONE.times(value).times(spread_matrix(width))


def constants(form: Form) -> list[Expr] | None:
    """The coordinates of a form that is constant."""
    if any(not isinstance(atom, One) for atom in form.atoms):
        return None
    known = {i: c for i, _, c in entries(form.coefficient(One()), 1)}
    return [known.get(i, ZERO) for i in range(form.width)]


def free(form: Form) -> frozenset[int]:
    return frozenset().union(*(atom.free for atom in form.atoms))


def guards(form: Form) -> frozenset[Node]:
    return frozenset().union(*(atom.guards for atom in form.atoms))


def walk(forms: Iterable[Form], enter: Callable[[Node], bool] = lambda node: True) -> list[Node]:
    """The nodes that the forms depend on, operands first, in an order fixed by structure alone."""
    atoms = (atom for form in forms for atom in form.atoms)
    found = reachable(filter(enter, atoms), lambda node: filter(enter, node.children))
    return sorted(found, key=lambda node: (node.depth, node.digest))  # files store nodes in this order


def reads_label(form: Form) -> bool:
    """Whether a row's value depends on that row's own label."""
    return any(isinstance(node, Label) for node in walk([form], lambda node: node.per_row))


def deep_recursion() -> AbstractContextManager[None]:
    """Passes recurse along the graph, a few frames for each operation."""
    return ambient.room_for_graphs(2000 + 16 * limits.DEPTH)


def varying(forms: Iterable[Form], level: int) -> list[Node]:
    """The nodes that change from step to step of the loop of this level."""
    return walk(forms, lambda node: level in node.free)
