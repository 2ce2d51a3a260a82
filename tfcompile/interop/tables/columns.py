"""Which columns are the features and which the labels: by header where there is one, and else by position."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfcompile.errors import InputError
from tfcompile.format.layout import Feature, TableLayout, coded_names
from tfcompile.format.weights import Array
from tfcompile.interop.tables import features as coding
from tfcompile.interop.tables import numbers
from tfcompile.interop.tables.cells import Table


@dataclass(frozen=True)
class Wishes:
    """What the user says of a table's columns and rows."""

    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    drop_missing: bool = False


@dataclass
class Columns:
    """Places in a table of context rows, which has lost the `ignored` ones among `every` column of its file.

    `names` has the features' and then the labels', if anything names them.
    """

    table: Table
    features: list[int]
    labels: list[int]
    names: tuple[str, ...] | None
    kinds: tuple[Feature, ...]
    every: tuple[str, ...]
    ignored: tuple[str, ...]

    def take_features(self) -> Array:
        """As numbers, once. The table then forgets their text, which takes more memory than all else."""
        found, self.table = coding.coded(self.table, self.features, self.kinds), self.table.emptied(self.features)
        return found

    @property
    def coded_names(self) -> tuple[str, ...] | None:
        """The model's names: those of the features as coded, and then the labels'."""
        return self.names and (*coded_names(self.kinds), *self.names[len(self.features) :])


def of_context(
    table: Table,
    labels: Sequence[str] | None,
    k: int,
    d: int | None = None,
    known: tuple[str, ...] | None = None,
    layout: TableLayout = TableLayout(),
    wishes: Wishes = Wishes(),
) -> Columns:
    """The labels are the last k columns, unless they are named, or a model's own table gives their names or places.

    `d`, `known` and `layout` are a model's, and count a categorical column once.
    """
    every, ignored = table.names, (*(table.names[table.place(name)] for name in wishes.ignore), *(layout.ignored or ()))
    if both := {*map(table.find, ignored)} & {*map(table.find, (*(labels or ()), *wishes.categorical))} - {None}:
        raise InputError(
            f"the column {table.names[min(filter(None, both), default=0)]!r} is ignored, and is also asked for"
        )
    table = _without(table, ignored)
    by_name, count = known is not None and table.has_header, len(table.names)
    if count <= k and d is None:
        found = "one column" if count == 1 else f"{count} columns"
        raise InputError(f"{table.path} has {found}{' left' * bool(ignored)}, and needs features and a label")
    if d is not None and count != d + k and (known or layout.features or count <= k):
        raise _miscounted(table, count - k, d, known)
    named = labels or (known[-k:] if known and by_name else ())
    if known and by_name and not any(named):  # a model that knows only its features' names
        last = sorted({*range(count)}.difference(map(table.place, known[:-k])))
    else:
        last = list(map(table.place, named)) or list(layout.labels) or list(range(count - k, count))
    features = list(map(table.place, known[:-k])) if known and by_name else [i for i in range(count) if i not in last]
    if sorted([*features, *last]) != list(range(count)):
        if d is not None and count != d + k:
            raise _miscounted(table, count - k, d, known)
        raise InputError(f"{table.path}: a label's column is named twice, or is one of the model's features")
    categorical = list(map(table.place, wishes.categorical))
    for place in {*categorical}.intersection(last):
        raise InputError(f"--categorical is for features, and {table.names[place]!r} is a label")
    table = _complete(table) if wishes.drop_missing or layout.drops_missing else table
    if layout.features or (known and not categorical):
        kinds = layout.features or tuple(Feature(table.names[place]) for place in features)
    else:
        kinds = coding.describe(table, features, categorical)
    if d is not None and not layout.features and len(coded_names(kinds)) != d:
        raise _miscounted(table, len(coded_names(kinds)), d, known)
    own = tuple(table.names[place] for place in (*features, *last))
    return Columns(table, features, last, own if table.has_header else known, kinds, every, ignored)


def _without(table: Table, names: Sequence[str]) -> Table:
    return table.without([place for place in map(table.find, names) if place is not None])


def _complete(table: Table) -> Table:
    missing = np.array([table.missing(column) for column in range(len(table.names))])
    count, where = int(missing.any(axis=0).sum()), np.flatnonzero(missing.any(axis=1))
    listed = ", ".join(f"{missing[column].sum():,} in {table.names[column]!r}" for column in where[:12])
    if count == len(table.cells):
        raise InputError(f"{table.path}: every row has a missing cell ({listed})", "leave a column out with --ignore")
    if count:
        told = f"{count:,} of {len(table.cells):,} rows are left out, for their missing cells ({listed})"
        warnings.warn(f"{table.path}: {told}", stacklevel=1)
    return table.only(np.asarray(~missing.any(axis=0)))


def read_queries(table: Table, context: Columns) -> Array:
    """The table may hold the labels and the ignored columns too, which are not read."""
    # A query of one column has no separator, and may be saved with decimal commas all the same.
    if table.separator == context.table.separator or (table.separator != "," and context.table.marks == {","}):
        table = replace(table, beside=frozenset(context.table.marks))
    table = _as_context(table, context)
    d, count, names = len(context.features), len(table.names), context.names
    if table.has_header and names is not None:
        features = count - sum(table.find(name) is not None for name in names[d:])
        if features != d:
            raise _miscounted(table, features, d, names, optional=names[d:])
        return coding.coded(table, list(map(table.place, names[:d])), context.kinds)
    if count not in (d, d + len(context.labels)):
        raise _miscounted(table, count, d, None)
    if d == 1 < count and table.separator in (",", " ") and not table.has_header:
        rows = zip(*(column.to_pylist() for column in table.cells.columns), strict=True)
        joined = [table.separator.join(cells).strip(", ") for cells in rows]
        needed = "." if table.separator == context.table.separator else ""  # there, 1,5 is two numbers
        if all(marks and needed in marks for marks in map(numbers.marks, joined)):
            raise table.fault(0, 0, f"{joined[0]!r} is ambiguous: it may be one number or two", "add a header")
    if context.features != sorted(context.features):
        warnings.warn(
            f"{table.path} has no names, so its columns are taken in the order of {context.table.path}", stacklevel=1
        )
    places = np.argsort(np.argsort(context.features)).tolist() if count == d else context.features
    return coding.coded(table, places, context.kinds)


def _as_context(table: Table, context: Columns) -> Table:
    """Without the columns that the context has lost. Where names are lacking, the count tells whether it has them."""
    if table.has_header and context.table.has_header:
        return _without(table, context.ignored)
    labels = [context.table.names[place] for place in context.labels]
    for names in (context.every, [name for name in context.every if name not in labels]):
        if len(names) == len(table.names):
            return table.without([place for place, name in enumerate(names) if name not in context.table.names])
    return table


def _miscounted(
    table: Table, features: int, d: int, names: Sequence[str] | None, optional: Sequence[str] = ()
) -> InputError:
    cause = f"{table.path} has {max(features, 0)} features, and the model was compiled for d = {d}"
    if names is None or not table.has_header:
        return InputError(cause)
    places = [table.find(name) for name in names]
    extra = [repr(table.names[place]) for place in range(len(table.names)) if place not in places]
    missing = [repr(name) for name in names if table.find(name) is None and name not in ("", *optional)]
    hints = [f"the model has no {', '.join(extra)}, which --ignore leaves out"] * bool(extra)
    return InputError(cause, "; ".join(hints + [f"it lacks {', '.join(missing)}"] * bool(missing)))
