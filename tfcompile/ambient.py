"""Settings that libraries keep for the whole process. We set them while we work, and put the caller's back."""

import contextlib
import gc
import sys
import threading
from collections.abc import Iterator
from typing import Any

import mpmath
import numpy as np

_arithmetic, _counting = threading.RLock(), threading.Lock()
# What each call in progress found; the last call to end restores the first.
_limits: list[tuple[int, tuple[int, ...]]] = []


@contextlib.contextmanager
def arithmetic(context: Any, **settings: int) -> Iterator[None]:
    """Sets attributes of Arb's or mpmath's context. All threads share those, so they take turns.

    Unless they say otherwise, mpmath has the precision of a float: SymPy's Rational(float) rounds to it.
    """
    with (
        _arithmetic,
        np.errstate(all="ignore"),
        _set(mpmath.mp, prec=53, trap_complex=False),
        _set(context, **settings),
    ):
        yield


@contextlib.contextmanager
def _set(context: Any, **settings: int) -> Iterator[None]:
    before = {name: getattr(context, name) for name in settings}
    try:
        for name, value in settings.items():
            setattr(context, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(context, name, value)


@contextlib.contextmanager
def room_for_graphs(frames: int) -> Iterator[None]:
    """A deeper stack, and rarer collections: a derivation is many objects that stay alive."""
    with _counting:
        _limits.append((limit := sys.getrecursionlimit(), thresholds := gc.get_threshold()))
        sys.setrecursionlimit(max(limit, frames))
        gc.set_threshold(thresholds[0] and max(thresholds[0], 100_000))
    try:
        yield
    finally:
        with _counting:
            limit, earlier = _limits.pop()
            sys.setrecursionlimit(limit)
            gc.set_threshold(*earlier)
