"""The state of the trace in progress."""

from __future__ import annotations

import inspect
import itertools
import linecache
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import PurePath
from types import FrameType
from typing import Any, NoReturn

import sympy
from sympy import Expr

from tfcompile.errors import ProgramError, Source
from tfcompile.format import limits
from tfcompile.format.assumptions import check_sizes
from tfcompile.ir import graph as g


@dataclass(eq=False)
class Body:
    """A loop's body while it is being traced; `steps` is None for a fixed point."""

    steps: int | None


@dataclass
class OpenStep:
    """A gradient step whose size the compiler chooses. `probe` is that step with size 1."""

    size: Expr
    probe: g.Loop
    features: g.Form
    rows: g.Rows
    lam: Expr
    source: Source | None
    steps: int | None = 1  # of the last loop that takes it
    counted: bool = False  # whether any result takes it a fixed number of times


@dataclass
class Trace:
    """`sample` and `symbolic_d` serve an analysis, which leaves numbers open."""

    d: int
    n: int
    k: int = 1
    sample: dict[Expr, Expr] = field(default_factory=dict)
    symbolic_d: Expr | None = None
    symbolic_n: Expr | None = None
    bodies: list[Body] = field(default_factory=list)
    sources: dict[g.Node, Source] = field(default_factory=dict)
    open_steps: list[OpenStep] = field(default_factory=list)
    symbolic_counts: dict[g.Loop, Expr] = field(default_factory=dict)
    row_counts: dict[g.Rows, Expr] = field(default_factory=dict)  # symbols for the parts of a symbolic n
    largest_index: int = 0  # of those that the program writes out
    titles: dict[g.Node, str] = field(default_factory=dict)  # the outputs' names for choices and tests
    standardized: bool = False  # whether the features are known to have the mean 0
    causal: bool = False  # whether the graph must mean the program on every prefix of the rows
    asked: list[g.Form] | None = None  # the values that `measured` is asked for, in a trace that looks for them
    answers: list[tuple[float, float]] = field(default_factory=list)  # what it returns in its next calls

    def __post_init__(self) -> None:
        check_sizes(self.d, self.n, self.k)

    def record(self, node: g.Node) -> None:
        if node.depth > limits.DEPTH:
            fail(f"the program chains more than {limits.DEPTH} operations", "use tfc.repeat for a loop")
        if len(self.sources) >= limits.NODES:
            fail(f"the program has more than {limits.NODES:,} operations", "use tfc.repeat for a loop")
        if node not in self.sources and (source := here()) is not None:
            self.sources[node] = source

    def inherit(self, changed: Mapping[g.Node, g.Node]) -> None:
        """Nodes that were built again keep what is known of them."""
        tables: tuple[dict[Any, Any], ...] = self.sources, self.symbolic_counts, self.titles
        for table in tables:
            table |= {new: table[old] for old, new in changed.items() if old in table and type(old) is type(new)}

    def whole(self, name: str, value: Any, least: int) -> int:
        number = value.xreplace(self.sample) if isinstance(value, Expr) else value
        if isinstance(number, float) and number.is_integer():
            number = int(number)
        if isinstance(number, bool) or not hasattr(number, "__index__") or number < least:
            fail(
                f"{name} must be a whole number of at least {least}, not {value!r}",
                "tfc.analyze takes symbols through params" * isinstance(value, sympy.Symbol),
            )
        return int(number)

    def fresh(self, name: str) -> Expr:
        """A positive symbol whose name no other in the sample has."""
        taken, names = {symbol.name for symbol in self.sample}, (f"{name}_{i}" for i in itertools.count(2))
        return sympy.Symbol(next(each for each in itertools.chain([name], names) if each not in taken), positive=True)

    def count_of(self, rows: g.Rows) -> Any:
        """The number of rows: a symbol, if n is one."""
        if self.symbolic_n is None or rows.count == self.n:
            return rows.count if self.symbolic_n is None else self.symbolic_n
        if rows not in self.row_counts:
            self.row_counts[rows] = symbol = self.fresh(f"n_{len(self.row_counts) + 1}")
            self.sample[symbol] = sympy.Integer(rows.count)
        return self.row_counts[rows]

    def open_size(self) -> Expr:
        return sympy.Symbol(f"open_step_{len(self.open_steps)}", positive=True)


ACTIVE: ContextVar[Trace] = ContextVar("trace")


def current() -> Trace:
    if (trace := ACTIVE.get(None)) is None:
        fail("this can be called only inside a program", "pass the program to tfc.compile or tfc.interpret")
    return trace


def is_users(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    library = module.partition(".")[0] in ("tfcompile", "sympy", "numpy", "functools", "contextlib")
    return not library or module.startswith("tfcompile.programs.")


def source_of(frame: FrameType, line: int) -> Source:
    """Only the file's name is kept, so that a checkpoint does not depend on where it was made."""
    path = frame.f_code.co_filename
    return Source(PurePath(path).name, line, linecache.getline(path, line, frame.f_globals).strip())


def here() -> Source | None:
    frame = inspect.currentframe()
    while frame is not None and not is_users(frame):
        frame = frame.f_back
    return frame and source_of(frame, frame.f_lineno)


def fail(cause: str, hint: str = "") -> NoReturn:
    raise ProgramError(cause, hint, here())
