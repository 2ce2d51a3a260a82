"""Seeded in-context tasks. In each, x ~ N(0, I), and w ~ N(0, I/d) unless it is sparse."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from tfcompile.errors import InputError
from tfcompile.format import limits
from tfcompile.format.assumptions import check_sizes
from tfcompile.format.weights import Array

SIGMAS = (0.1, 0.25, 0.5, 1.0)


@dataclass(frozen=True)
class Kind:
    """What a task's name stands for."""

    rows: int  # the paper's n
    sigmas: tuple[float, ...] = (0.0,)  # the default noise levels
    levels: float = 0  # the most noise levels that may be given instead
    nonzero: int = 0  # of w's coordinates, if it is sparse
    classifies: float = 0  # the share of episodes with labels 0 and 1


_KINDS = {
    "linear": Kind(40),
    "noisy": Kind(20, (0.1,), levels=1),
    "sparse": Kind(10, nonzero=3),
    "classification": Kind(40, classifies=1),
    "mixed_noise": Kind(20, SIGMAS, levels=math.inf),
    "mixed_tasks": Kind(40, classifies=0.5),
}
NAMES = tuple(_KINDS)


@dataclass(frozen=True)
class Episodes:
    """X is (count, n, d), y (count, n), X_query (count, 1, d), and `target` (count,) the query's label."""

    X: Array
    y: Array
    X_query: Array
    target: Array
    classify: Array  # which episodes have labels 0 and 1

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, chosen: slice | Array) -> Episodes:
        return Episodes(*(part[chosen] for part in vars(self).values()))

    @property
    def inputs(self) -> tuple[Array, Array, Array]:
        return self.X, self.y, self.X_query

    @property
    def next_rows(self) -> tuple[Array, Array]:
        """For each row, the features and the label of the next. The query follows the last."""
        return np.hstack([self.X[:, 1:], self.X_query]), np.column_stack([self.y[:, 1:], self.target])


@dataclass(frozen=True)
class Task:
    """Each episode draws its noise level from `sigmas`."""

    name: str
    d: int
    n: int
    sigmas: tuple[float, ...] = (0.0,)

    def __post_init__(self) -> None:
        if self.d < max(self.kind.nonzero, 1) or self.n < 1:
            raise InputError(f"the task {self.name} cannot have d = {self.d} and n = {self.n}")
        check_sizes(self.d, self.n, 1)

    @property
    def kind(self) -> Kind:
        return _kind(self.name)

    def __str__(self) -> str:
        noisy = self.kind.levels == 1 or (self.kind.levels > 1 and self.sigmas != self.kind.sigmas)
        return self.name + f":{','.join(f'{sigma:g}' for sigma in self.sigmas)}" * noisy

    def with_rows(self, n: int) -> Task:
        return replace(self, n=n)

    def episodes(self, count: int, seed: int | tuple[int, ...] = 0) -> Episodes:
        """More episodes or more rows extend those of fewer."""
        if count < 1 or np.min(seed) < 0:
            raise InputError("the number of episodes must be at least 1, and the seed at least 0")
        limits.within(limits.EPISODES, count * (self.n + 1) * (self.d + 1), "the episodes have", "numbers")
        streams = np.random.default_rng(seed).spawn(4 + self.n + 1)
        w, d = streams[0].standard_normal((count, self.d)) / math.sqrt(self.d), self.d
        if nonzero := self.kind.nonzero:
            w *= math.sqrt(d / nonzero) * (streams[1].random((count, d)).argsort(axis=1).argsort(axis=1) < nonzero)
        sigma = np.array(self.sigmas)[(streams[2].random(count) * len(self.sigmas)).astype(int)]
        classify = streams[3].random(count) < self.kind.classifies
        draws = np.stack([stream.standard_normal((count, d + 1)) for stream in streams[4:]], axis=1)  # query first
        labels = (draws[..., :d] @ w[..., None])[..., 0] + sigma[:, None] * draws[..., d]
        labels = np.where(classify[:, None], labels > 0, labels)
        return Episodes(draws[:, 1:, :d], labels[:, 1:], draws[:, :1, :d], labels[:, 0], classify)


def task(text: str, d: int = 20, n: int | None = None) -> Task:
    """By name, with noise levels after a colon: `noisy:0.5`, `mixed_noise:0.1,1`. n is by default the paper's."""
    name, colon, levels = text.partition(":")
    kind = _kind(name)
    sigmas = numbers(levels, text) if colon else kind.sigmas
    if colon and len(sigmas) > kind.levels:
        raise InputError(f"only noisy takes one noise level, and mixed_noise several; not {text!r}")
    return Task(name, d, kind.rows if n is None else n, sigmas)


def _kind(name: str) -> Kind:
    if name not in _KINDS:
        raise InputError(f"there is no task {name!r}; the tasks are {', '.join(NAMES)}")
    return _KINDS[name]


def numbers(text: str, whole: str) -> tuple[float, ...]:
    try:
        found = tuple(map(float, text.split(",")))
    except ValueError:
        found = (math.nan,)
    if not all(1e-30 <= number <= 1e30 for number in found):
        raise InputError(f"{whole!r} needs numbers above 0 after its colon, from 1e-30 to 1e30")
    return found
