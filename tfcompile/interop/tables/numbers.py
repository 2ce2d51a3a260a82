"""Numbers as text, with a point or a comma for the decimal mark."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfcompile.format.weights import Array

# In any column, and in lower case. Databases write \N.
ABSENT = frozenset(["", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "\\n", "?", "."])
MISSING = ABSENT | {"none", "-", "--", "inf", "-inf", "+inf"}  # among numbers
_SPACES = " '’\u00a0\u202f\u2009"  # which can only group digits


def _pattern(mark: str, groups: str) -> re.Pattern[str]:
    grouped = "|".join(rf"[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+(?:[{mark}]\d+)?" for group in (groups, _SPACES))
    bare = r"|\." * (mark == ".")  # NumPy prints 1., whereas 1, is a number before a comma
    return re.compile(rf"[-+−]?(?:(?:\d+(?:[{mark}]\d+{bare})?|[{mark}]\d+)(?:[eE][-+−]?\d+)?|{grouped})", re.ASCII)


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def other(mark: str) -> str:
    return ".,".replace(mark, "")


def marks(text: str) -> str:
    """The decimal marks with which it is a number: "" for text, and ".," for 12 or for 1.234."""
    return "".join(mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text))


def readable(column: Any, mark: str) -> Array:
    """Which cells are numbers with this decimal mark."""
    return mask(pc.match_substring_regex(column, f"^(?:{_NUMBER[mark].pattern})$"))


def holding(column: Any, text: str) -> Array:
    return mask(pc.match_substring(column, text))


def among(column: Any, words: frozenset[str]) -> Array:
    """In any letter case."""
    return mask(pc.is_in(pc.utf8_lower(column), pa.array(sorted(words))))


def mask(flags: Any) -> Array:
    return np.asarray(flags.to_numpy(zero_copy_only=False))


def values(column: Any, mark: str) -> Array:
    """NaN for each cell that is no number with this mark."""
    digits = pc.replace_substring_regex(column, f"[{other(mark)}{_SPACES}]", "")
    plain = pc.replace_substring(pc.replace_substring(digits, ",", "."), "−", "-")
    return np.asarray(pc.if_else(readable(column, mark), plain, "nan").cast(pa.float64()).to_numpy())
