"""A program's view of the data."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy

from tfcompile.errors import CertificationError, Source
from tfcompile.format import limits
from tfcompile.ir import graph as g
from tfcompile.language.context import current, fail, here
from tfcompile.language.expressions import apply
from tfcompile.language.notes import assume
from tfcompile.language.operations import at_least_zero, concat
from tfcompile.language.values import Value, as_vector, lift, no_matrix, operation


@dataclass(frozen=True, eq=False, init=False)
class Data:
    """`x` and `y` are per row, and the query is a row too. A view only says which rows a mean runs over."""

    x: Value
    labels: Value
    over: g.Rows

    def __init__(self, x: Value, labels: Value, rows: g.Rows | None = None, *, over: g.Rows | None = None) -> None:
        """`rows` sets `over`. Reading `rows` is refused in a causal model, so the field has another name."""
        vars(self).update(x=x, labels=labels, over=rows or over)

    @property
    def y(self) -> Value:
        if self.labels.label_read is None:
            return self.labels
        return replace(self.labels, label_read=here() or Source("", 0, ""))

    @property
    def d(self) -> Any:
        trace = current()
        return trace.symbolic_d if trace.symbolic_d is not None and len(self.x) == trace.d else len(self.x)

    @property
    def n(self) -> Any:
        return current().count_of(self._counted("data.n"))

    @property
    def rows(self) -> g.Rows:
        return self._counted("data.rows")

    def _counted(self, what: str) -> g.Rows:
        if current().causal:
            cause = f"{what} depends on the length of the context, and the weights of a decoder or a Llama must not"
            raise CertificationError(
                cause, "use a number or data.folds in its place, or compile for the encoder", here()
            )
        return self.over

    def mean(self, value: Any) -> Value:
        """The mean over this view's rows, which never include the query."""
        each = lift(value)
        if not each.form.per_row:
            return each
        return operation(g.Mean(self.over, g.ONE, each.form), each.scalar, each).shaped_as(each)

    def attend(
        self, query: Any, key: Any, value: Any, f: Any = None, normalize: bool = False, scores: Any = (None, None)
    ) -> Value:
        """At each token, the mean over this view's rows of f(⟨its query, the row's key⟩) · the row's value.

        `normalize` divides by the mean of the weights. `scores` is an interval that the inner products are assumed in.
        """
        query, key, value = no_matrix("a query", query), no_matrix("a key", key), lift(value)
        if query.form.width != key.form.width:
            fail(f"a query and a key must have one width, and are {query!r} and {key!r}")
        if normalize:
            return self.attend(query, key, value, f, False, scores) / self.attend(query, key, 1, f, False, scores)
        if not isinstance(scores, tuple | list) or len(scores) != 2:
            fail(f"scores must be a pair (low, high), not {scores!r}")
        if not query.form.per_row:
            score = assume(key * query if key.scalar or query.scalar else key @ query, *scores)
            return self.mean((score if f is None else apply(f, score)) * value)
        seen = [replace(part, label_read=None) for part in (key, value)]  # rows have their labels
        score = operation(g.Pairing(self.over, query.form, key.form), True, query, seen[0])
        if tuple(scores) != (None, None) and (g.free(score.form) or score.label_read):
            fail("scores can be assumed only where the query reads no label, and neither side a loop's state")
        weight = assume(score, *scores) if f is None else apply(f, assume(score, *scores))
        return operation(g.Attend(self.over, weight.form, value.form), value.scalar, weight, seen[1]).shaped_as(value)

    def replace(self, x: Any = None, y: Any = None) -> Data:
        """The same rows with other features or labels."""
        features = self.x if x is None else as_vector("features", x)
        return Data(features, self.labels if y is None else no_matrix("a label", y), self.over)

    def split(self, held_out: Any = 0.25) -> tuple[Data, Data]:
        """The first rows and the last. `held_out` counts the last, or is their share, which is rounded up."""
        size, rows = at_least_zero("held_out", held_out), self._counted("which rows are the last").indices
        size = size.xreplace(current().sample)
        count = int(
            size
            if size.is_Integer and (size > 1 or isinstance(held_out, numbers.Integral))
            else sympy.ceiling(size * len(rows))
        )
        if not 0 < count < len(rows):
            fail(
                f"holding out {held_out} of {len(rows)} rows leaves none to {'fit' if count else 'validate'} on",
                "give a share between 0 and 1, or a whole number of rows",
            )
        return self._only(rows[:-count], 1), self._only(rows[-count:], 1)

    def folds(self, count: int = 5) -> list[tuple[Data, Data]]:
        """For each fold, the other rows and its own. Row i of this view is in fold i mod `count`."""
        count, rows = current().whole("the number of folds", count, 2), self.over.indices
        if count > len(rows):
            fail(f"{count} folds need at least {count} rows, and there are {len(rows)}", "use fewer folds")
        limits.within(limits.FOLDS, count, "the program asks for", "folds")
        fold = np.arange(len(rows)) % count
        return [(self._only(rows[fold != i], count), self._only(rows[fold == i], count)) for i in range(count)]

    def _only(self, rows: Any, period: int) -> Data:
        return replace(self, over=g.Rows.of(rows, period * math.lcm(*(step for _, _, step in self.over.ranges))))

    def centred(self) -> Data:
        """Features and labels less their means. A least-squares fit to it has an unpenalized intercept."""
        return self.replace(self.x - self.mean(self.x), self.y - self.mean(self.y))

    def with_constant(self) -> Data:
        """The features with a 1 appended."""
        return self.replace(concat(self.x, 1))
