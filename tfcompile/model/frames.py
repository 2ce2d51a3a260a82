"""Data frames with text, categories or columns to leave out, as frames of numbers."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tfcompile.errors import InputError
from tfcompile.format import levels
from tfcompile.format.arguments import shown
from tfcompile.format.layout import Feature, TableLayout
from tfcompile.format.weights import Array
from tfcompile.model.names import refuse_repeats


def is_frame(value: Any) -> bool:
    """By its methods, since pandas is slow to load."""
    return hasattr(value, "iloc") and getattr(value, "ndim", None) == 2


def _frames(value: Any) -> list[Any]:
    """Those of a batch, or the one."""
    if isinstance(value, list | tuple) and value and not np.isscalar(value[0]):
        return [frame for part in value for frame in _frames(part)]
    return [value] * is_frame(value)


def layout_of(X: Any, ignore: Any = None, categorical: Any = None) -> TableLayout:
    """The levels of each column of text or of categories, and of those that are named `categorical`."""
    frames, ignored, forced = _frames(X), _listed("ignore", ignore), _listed("categorical", categorical)
    if not frames:
        if ignored or forced:
            raise InputError("ignore and categorical name the columns of a pandas frame, and X is none")
        return TableLayout()
    names = list(map(str, frames[0].columns))
    for name in (name for name in (*ignored, *forced) if name not in names):
        raise InputError(f"X has no column {name!r}; its columns are {', '.join(names)}")
    features, unfit = [], []
    for place, name in enumerate(names):
        if name in ignored:
            continue
        columns = [
            frame.iloc[:, own.index(name)] for frame in frames[1:] if name in (own := list(map(str, frame.columns)))
        ]
        found = _levels(name, [frames[0].iloc[:, place], *columns], name in forced)
        unfit += [f"the column {name!r} of X {found}"] * isinstance(found, str)
        features.append(Feature(name, None if isinstance(found, str) else found))
    if unfit:
        raise InputError("\n  ".join(unfit[:12]), f"{levels.IGNORE}\n  {levels.CATEGORICAL}")
    coded = any(feature.levels is not None for feature in features)
    return TableLayout(features=tuple(features) if coded else None, ignored=ignored or None)


def warn_of_ids(X: Any) -> None:
    for place, name in enumerate(X.columns if is_frame(X) else ()):
        if (column := X.iloc[:, place]).dtype.kind in "iuf":
            levels.warn_if_id(str(name), column.to_numpy(float, na_value=np.nan))


def _listed(argument: str, names: Any) -> tuple[str, ...]:
    if not isinstance(names, Iterable | None):
        raise InputError(f"{argument} must list the names of columns, not be {shown(names)}")
    return (names,) if isinstance(names, str) else tuple(map(str, () if names is None else names))


def _levels(name: str, columns: list[Any], forced: bool) -> tuple[str, ...] | str | None:
    """None for a column of numbers; or text, which says why it has no levels."""
    declared = getattr(columns[0].dtype, "categories", None)
    if not forced and columns[0].dtype.kind in "Mm":
        return "holds dates or times; turn them into numbers, such as days since the first"
    if not forced and declared is None and columns[0].dtype.kind not in "OU":
        return None
    try:
        values = list(dict.fromkeys(value for column in columns for value in column.dropna().unique()))
    except TypeError:  # lists, say, which reading the numbers refuses
        return None
    if declared is not None:
        seen = dict.fromkeys(map(_word, values))
        return tuple(word for word in dict.fromkeys([*map(_word, declared), *seen]) if word in seen)
    words = [value for value in values if isinstance(value, str) and (forced or not _is_number(value))]
    if not words:
        return tuple(dict.fromkeys(map(_word, sorted(values)))) if forced else None
    if len(words) < len(values) and not forced:
        return f"holds numbers, and also {words[0][:40]!r}"
    distinct = list(filter(None, dict.fromkeys(map(_word, values))))
    reason = "" if forced else levels.why_no_levels(distinct, sum(int(column.count()) for column in columns))
    return reason or levels.in_order(name, distinct)


def _is_number(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False


def _word(value: Any) -> str:
    return levels.spelled(float(value)) if isinstance(value, float | np.floating) else str(value).strip()


def coded(owner: str, X: Any, layout: TableLayout) -> Any:
    """Anything but a frame, or a batch of frames, stays as it is. So does a frame that is coded already."""
    if layout.features is None and layout.ignored is None:
        return X
    if not is_frame(X):
        return [coded(f"{owner}[{i}]", part, layout) for i, part in enumerate(X)] if _frames(X) else X
    refuse_repeats(owner, names := list(map(str, X.columns)))
    levels.check_size(layout.features or (), len(X))
    features, columns = {feature.name: feature for feature in layout.features or ()}, dict[str, Any]()
    lacking = [name for name, feature in features.items() if feature.levels is not None and name not in names]
    for place, name in enumerate(names):
        column, feature = X.iloc[:, place], features.get(name, Feature(name))
        if name in (layout.ignored or ()):
            continue
        if lacking and name not in features and column.dtype.kind in "OU" and _levels(name, [column], False):
            raise InputError(
                f"{owner} has text in the column {name!r}, and lacks the model's column {lacking[0]!r}",
                "a column with levels is found by its name alone",
            )
        parts = [column.array] if feature.levels is None else _indicators(owner, feature, column).T
        refuse_repeats(owner, [*feature.columns, *(own for own in feature.columns if own in columns)])
        columns |= dict(zip(feature.columns, parts, strict=True))
    return type(X)(columns, index=X.index)


def _indicators(owner: str, feature: Feature, column: Any) -> Array:
    places, values = column.factorize()
    words = list(map(_word, values))
    for row in np.flatnonzero((places < 0) | np.array([*(not word for word in words), True])[places])[:1]:
        raise InputError(
            f"{owner}, row {row}, column {feature.name!r}: the cell is missing", "drop such rows with .dropna()"
        )
    try:
        return levels.indicators(feature.levels or (), words, places)
    except levels.NewLevel as error:
        raise InputError(f"{owner}, row {error.row}, column {feature.name!r}: {error.cause}", error.hint) from None
