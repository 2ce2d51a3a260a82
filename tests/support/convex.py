"""Minimizes a mean loss plus a separable penalty, in decimals, with a proof of how close it came.

It shares no code with the package. Vectors are NumPy arrays of decimals; call everything within `precise()`.
"""

import decimal
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np

RADIUS = Decimal("1e-40")  # a minimizer is returned only if it is proved to be this close
_SECANT = Decimal("1e-25")
ZERO, ONE = Decimal(0), Decimal(1)
decimals = np.frompyfunc(Decimal, 1, 1)  # a float's exact value


class Unsolved(Exception):
    """The reference has no proof of its answer."""


def precise():
    return decimal.localcontext(decimal.Context(prec=90))


def written(number):
    """A number as the language reads it: 0.1 is 1/10."""
    return Decimal(repr(number))


def norm(vector):
    return (vector @ vector).sqrt()


def _between(p, q, axis, at):
    return p[1 - axis] + (q[1 - axis] - p[1 - axis]) * (at - p[axis]) / (q[axis] - p[axis])


def _segment(points, at):
    """The first and last segments go on for ever."""
    return next((pair for pair in itertools.pairwise(points) if at <= pair[1][0]), points[-2:])


@dataclass(frozen=True)
class Penalty:
    """A convex function of one coordinate, as the corners (w, slope) of its subgradient; upright ends are limits."""

    corners: tuple

    @classmethod
    def of_maps(cls, maps, eta):
        """The one whose proximal map of size eta is a chain of rising piecewise linear maps, each (function, knots)."""
        points = [(-ONE, -ONE), (ONE, ONE)]
        for function, knots in maps:
            for knot in knots:
                rising = ((p, q) for p, q in itertools.pairwise(points) if q[1] - p[1] > RADIUS**2)  # not by rounding
                found = {_between(p, q, 1, knot) for p, q in rising}
                for t in sorted(found):  # segments of one line give the same place, but for rounding
                    if all(abs(t - old) > RADIUS**2 for old, _ in points):
                        points = sorted([*points, (t, _between(*_segment(points, t), 0, t))])
            beyond = points[0][0] - 1, points[-1][0] + 1
            points = sorted(points + [(t, _between(*_segment(points, t), 0, t)) for t in beyond])
            points = [(t, function(value)) for t, value in points]
        # The corners of one upright piece must agree to the last digit.
        values = itertools.accumulate((value for _, value in points), lambda a, b: a if b - a < RADIUS**2 else b)
        return cls(tuple((value, (t - value) / eta) for (t, _), value in zip(points, values, strict=True)))

    @classmethod
    def of_slopes(cls, slope, knots, low=None, high=None):
        """`slope(w, side)` is linear between the knots, and takes the side, -1 or 1, where it jumps."""
        inside = {k for k in (*knots, ZERO) if (low is None or k > low) and (high is None or k < high)}
        places = sorted(inside | {end for end in (low, high) if end is not None})
        corners = [(w, slope(w, side)) for w in places for side in (-1, 1)]
        first = (places[0] - 1, slope(places[0] - 1, 1)) if low is None else (low, corners[0][1] - 1)
        last = (places[-1] + 1, slope(places[-1] + 1, 1)) if high is None else (high, corners[-1][1] + 1)
        return cls(tuple(dict.fromkeys([first, *corners, last])))

    def tilted(self, lam):
        """Plus (lam/2)·w²."""
        return Penalty(tuple((w, slope + lam * w) for w, slope in self.corners))

    def nearest(self, w):
        """Of the points that the constraint allows."""
        (a, _), (b, _), (c, _), (d, _) = *self.corners[:2], *self.corners[-2:]
        return min(max(w, a if a == b else w), d) if c == d else max(w, a if a == b else w)

    def value(self, w):
        """Up to a constant, at the nearest allowed point."""
        w, total, pairs = self.nearest(w), ZERO, list(itertools.pairwise(self.corners))
        for index, (p, q) in enumerate(pairs):
            end = w if index == 0 else max(w, p[0])
            end = end if index == len(pairs) - 1 else min(end, q[0])
            if p[0] != q[0]:
                total += (end - p[0]) * (p[1] + _between(p, q, 0, end)) / 2
        return total

    def curvature_near(self, w):
        """The least, within a secant's length; 1e30 stands for a corner or a limit."""
        pairs, found = list(itertools.pairwise(self.corners)), [Decimal("1e30")]
        for index, (p, q) in enumerate(pairs):
            if q[0] > p[0] and (index == 0 or p[0] <= w + _SECANT) and (index == len(pairs) - 1 or w - _SECANT <= q[0]):
                found.append((q[1] - p[1]) / (q[0] - p[0]))
        return min(found)


@dataclass(frozen=True)
class Problem:
    """mean(ℓ(⟨x, w⟩, y)) + Σ penalty(wᵢ) − ⟨pull, w⟩. `slope` is ℓ′, and ℓ″ must have a single peak."""

    X: np.ndarray
    y: np.ndarray
    slope: Callable
    penalty: Penalty
    pull: object = 0

    def slopes(self, scores):
        return np.array([self.slope(s, y) for s, y in zip(scores, self.y, strict=True)])

    def _hessian(self, w, start, stop):
        scores, X = self.X @ w, self.X.astype(float)
        secants = (self.slopes(scores + stop * _SECANT) - self.slopes(scores + start * _SECANT)) / _SECANT
        return X, secants.astype(float)

    def _least_curvature(self, w):
        """Near w. With one peak, the secants on both sides bound ℓ″ between them from below."""
        (X, left), (_, right) = self._hessian(w, -2, -1), self._hessian(w, 1, 2)
        matrix = X.T * np.minimum(left, right) @ X / len(X)
        cap = 1e3 * np.trace(matrix) or 1.0
        values = np.linalg.eigvalsh(matrix + np.diag([min(float(self.penalty.curvature_near(c)), cap) for c in w]))
        return values[0] - 1e-14 * values[-1]

    def minimizer(self):
        """Newton's method on t = w + τ·(the penalty's slope), whose residual is a subgradient of the whole."""
        tau = len(self.X) / ((self.X * self.X).sum() or ONE)
        points = sorted({w + tau * slope: w for w, slope in self.penalty.corners}.items())

        def at(t):
            pieces = [_segment(points, c) for c in t]
            w = np.array([_between(p, q, 0, c) for (p, q), c in zip(pieces, t, strict=True)])
            shares = np.array([float((q[1] - p[1]) / (q[0] - p[0])) for p, q in pieces])
            return w, shares, self.slopes(self.X @ w) @ self.X / len(self.X) - self.pull + (t - w) / tau

        t = np.full(self.X.shape[1], ZERO)
        try:
            w, shares, residual = at(t)
            for _ in range(60):
                if (size := norm(residual)) < RADIUS ** Decimal("1.5"):
                    break
                X, secants = self._hessian(w, 0, 1)
                jacobian = X.T * secants @ X / len(X) * shares + np.diag(1 - shares + 1e-13) / float(tau)
                move = -decimals(np.linalg.solve(jacobian, (residual / size).astype(float))) * size
                move *= min(ONE, 4 * (tau.sqrt() + norm(t)) / norm(move))
                # At a corner no step may lower the residual; the last and shortest then leaves the corner.
                for _ in range(12):
                    found, move = at(ahead := t + move), move / 2
                    if norm(found[2]) < size:
                        break
                t, (w, shares, residual) = ahead, found
            if norm(residual) < RADIUS * Decimal(self._least_curvature(w)):
                return w
        except (decimal.DecimalException, np.linalg.LinAlgError):
            pass
        raise Unsolved

    def least_in_ball(self, loss, radius):
        """Ever tighter (lower, upper) bounds on the least value within the ball, by duality."""
        lower, upper = Decimal("-inf"), Decimal("inf")
        weak, strong, lam = ZERO, None, (self.X * self.X).sum() / 1000 or ONE
        for _ in range(24):
            w = replace(self, penalty=self.penalty.tilted(lam)).minimizer()
            value = self.value(loss, w)
            lower = max(lower, value + lam / 2 * (w @ w - radius**2))
            if norm(w) <= radius:
                upper, strong = min(upper, value), lam
            else:
                weak, shrunk = lam, w * radius / norm(w)
                if all(self.penalty.nearest(c) == c for c in shrunk):
                    upper = min(upper, self.value(loss, shrunk))
            yield lower, upper
            lam = lam * 30 if strong is None else (weak * strong).sqrt() or lam / 30

    def value(self, loss, w):
        return sum(map(loss, self.X @ w, self.y)) / len(self.X) + sum(map(self.penalty.value, w))
