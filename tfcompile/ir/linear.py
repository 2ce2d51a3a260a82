"""Linear combinations with exact coefficients: of graph nodes (a form), or of registers (a read)."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import sympy
from sympy import Expr

from tfcompile.errors import InputError
from tfcompile.format import limits
from tfcompile.format.records import stored_as
from tfcompile.ir.constants import UNIT, ZERO, tidy
from tfcompile.ir.interning import Interned


@stored_as("Matrix", "rows", "columns", "entries")
@dataclass(frozen=True, eq=False)
class Matrix(Interned):
    rows: int
    columns: int
    entries: tuple[tuple[int, int, Expr], ...]

    def __post_init__(self) -> None:
        places = {(i, j) for i, j, _ in self.entries if 0 <= i < self.rows and 0 <= j < self.columns}
        if not places or len(places) != len(self.entries):
            raise InputError("a matrix has no entries, or one that is out of place")


Coefficient: TypeAlias = Expr | Matrix  # a scalar stands for that multiple of the identity


def matrix(rows: int, columns: int, values: Mapping[tuple[int, int], Expr]) -> Coefficient:
    kept = tuple((i, j, c) for (i, j), value in sorted(values.items()) if (c := tidy(value)) != 0)
    if not kept:
        return ZERO
    if rows == columns == len(kept) and all(i == j and c == kept[0][2] for i, j, c in kept):
        return kept[0][2]
    return Matrix(rows, columns, kept)


def entries(coefficient: Coefficient, columns: int) -> Iterable[tuple[int, int, Expr]]:
    if isinstance(coefficient, Matrix):
        return coefficient.entries
    return ((i, i, coefficient) for i in range(columns))


def row_length(coefficient: Coefficient) -> int:
    """The most non-zero entries in one row."""
    return max(Counter(i for i, _, _ in coefficient.entries).values()) if isinstance(coefficient, Matrix) else 1


def compose(outer: Coefficient, inner: Coefficient) -> Coefficient:
    if not isinstance(outer, Matrix):
        if not isinstance(inner, Matrix):
            return tidy(inner if outer is UNIT else outer if inner is UNIT else outer * inner)
        outer, inner = inner, outer
    if not isinstance(inner, Matrix):
        if inner == 1:
            return outer
        return matrix(outer.rows, outer.columns, {(i, j): c * inner for i, j, c in outer.entries})
    by_row, sums = defaultdict(list), defaultdict(lambda: ZERO)  # type: ignore[var-annotated]
    for k, j, c in inner.entries:
        by_row[k].append((j, c))
    for i, k, a in outer.entries:
        for j, b in by_row[k]:
            sums[i, j] += a * b
    return matrix(outer.rows, inner.columns, sums)


def _add(a: Coefficient, b: Coefficient, rows: int, columns: int) -> Coefficient:
    if not (isinstance(a, Matrix) or isinstance(b, Matrix)):
        return tidy(a + b)
    sums = {(i, j): c for i, j, c in entries(a, columns)}
    for i, j, c in entries(b, columns):
        sums[i, j] = sums.get((i, j), ZERO) + c
    return matrix(rows, columns, sums)


def spread_matrix(width: int) -> Coefficient:
    """Repeats a scalar in each of `width` coordinates."""
    return matrix(width, 1, {(i, 0): UNIT for i in range(width)})


def sum_matrix(width: int) -> Coefficient:
    return matrix(1, width, {(0, j): UNIT for j in range(width)})


class Atom(Protocol):
    @property
    def width(self) -> int: ...
    @property
    def per_row(self) -> bool: ...
    @property
    def order(self) -> tuple[Any, ...]: ...


K = TypeVar("K", bound=Atom)
J = TypeVar("J", bound=Atom)


@stored_as("Linear", "width", "terms")
@dataclass(frozen=True, eq=False)
class Linear(Interned, Generic[K]):
    """Σ coefficient · atom. Build one with `combine` or `single`, which sort and merge the terms."""

    width: int
    terms: tuple[tuple[K, Coefficient], ...]

    def __post_init__(self) -> None:
        if self.width < 1 or len(dict(self.terms)) != len(self.terms):
            raise InputError("a linear combination has no width, or a term twice")
        limits.within(
            limits.WIDTH, max(self.width, *(atom.width for atom, _ in self.terms), 1), "a value has", "coordinates"
        )
        limits.within(limits.TERMS, len(self.terms), "a sum has", "terms")
        for atom, c in self.terms:
            shape = (c.rows, c.columns) if isinstance(c, Matrix) else (atom.width, atom.width)
            if shape != (self.width, atom.width):
                raise InputError("a linear combination has a term of another width")

    def __iter__(self) -> Iterator[tuple[K, Coefficient]]:
        return iter(self.terms)

    def __add__(self, other: Linear[K]) -> Linear[K]:
        if other.width != self.width:
            raise InputError(f"cannot add widths {self.width} and {other.width}")
        return _sum(self, other)

    def __sub__(self, other: Linear[K]) -> Linear[K]:
        return self + other.times(-UNIT)

    @functools.cached_property
    def atoms(self) -> tuple[K, ...]:
        return tuple(atom for atom, _ in self.terms)

    @functools.cached_property
    def per_row(self) -> bool:
        return any(atom.per_row for atom, _ in self.terms)

    def coefficient(self, atom: K) -> Coefficient:
        return dict(self.terms).get(atom, ZERO)

    def times(self, coefficient: Coefficient, width: int | None = None) -> Linear[K]:
        """`width` is needed only where a zero coefficient hides the result's."""
        if coefficient is UNIT and width in (None, self.width):
            return self
        coefficient = coefficient if isinstance(coefficient, Matrix) else sympy.sympify(coefficient)
        if isinstance(coefficient, Matrix):
            if coefficient.columns != self.width:
                raise InputError(f"a matrix with {coefficient.columns} columns meets a width of {self.width}")
            width = coefficient.rows
        return _product(self, coefficient, width or self.width)

    def only(self, keep: Callable[[K], bool]) -> Linear[K]:
        return Linear(self.width, tuple(term for term in self.terms if keep(term[0])))

    def substitute(self, meaning: Callable[[K], Linear[J]]) -> Linear[J]:
        if len(self.terms) == 1 and self.terms[0][1] is UNIT:
            return meaning(self.terms[0][0])
        return combine(self.width, ((new, compose(c, inner)) for atom, c in self for new, inner in meaning(atom)))

    def ratio(self, other: Linear[K]) -> Expr | None:
        """The scalar c with self = c · other, if there is one."""
        if self.width != other.width or self.atoms != other.atoms or not self.terms:
            return None
        mine, theirs = (next(iter(entries(form.terms[0][1], 1)))[2] for form in (self, other))
        factor = tidy(mine / theirs)
        return factor if other.times(factor) is self else None


def combine(width: int, terms: Iterable[tuple[K, Coefficient]]) -> Linear[K]:
    sums: dict[K, Coefficient] = {}
    for atom, c in terms:
        if c is not ZERO:  # which is every 0 that SymPy makes, and far quicker to test than equality
            sums[atom] = _add(sums[atom], c, width, atom.width) if sums.get(atom, ZERO) is not ZERO else c
    kept = ((atom, c) for atom, c in sums.items() if c is not ZERO)
    return Linear(width, tuple(sorted(kept, key=lambda term: term[0].order)))


# Each pass of the planner and the checker forms the same values again. These also keep them alive until then.
@functools.lru_cache(maxsize=2**14)
def _sum(left: Linear[K], right: Linear[K]) -> Linear[K]:
    return combine(left.width, left.terms + right.terms)


@functools.lru_cache(maxsize=2**14, typed=True)
def _product(form: Linear[K], coefficient: Coefficient, width: int) -> Linear[K]:
    return combine(width, ((atom, compose(coefficient, c)) for atom, c in form.terms))


def single(atom: K) -> Linear[K]:
    return Linear(atom.width, ((atom, UNIT),))


def zero(width: int) -> Linear[Any]:
    return Linear(width, ())
