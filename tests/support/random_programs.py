"""Random trees as programs, run either through the tracer or directly in mpmath.

The direct reading shares no code with the package: it is the reference for the tracer, the normal form and the bound.
"""

import math
import zlib
from fractions import Fraction

import mpmath
import numpy as np
import sympy

import tfcompile as tfc
from support.random_trees import FUNCTIONS
from tfcompile import testing


def evaluate(tree, core, states=()):
    kind, *args = tree
    if kind == "state":
        return states[args[0]]
    if kind in ("x", "y"):
        return core.label(*args) if args else core.x
    if kind in ("select", "when"):
        deciding, options = ([evaluate(part, core, states) for part in parts] for parts in args)
        return getattr(core, kind)(deciding, options, f"pick{zlib.crc32(repr(args[0]).encode())}")
    if kind in ("number", "vector"):
        return core.constant(args[0], kind == "vector")
    if kind == "repeat":
        steps, scheduled, starts, updates = args

        def body(t, *values):
            size = core.number("1/4" if scheduled and t % 3 == 2 else "1/2")
            inner = (*states, *values)
            fresh = [evaluate(update, core, inner) for update in updates]
            return tuple(size * (new if steps == 2 else old + new) for old, new in zip(values, fresh, strict=True))

        return core.repeat(steps, body, [evaluate(start, core, states) for start in starts])[0]
    a = evaluate(args[0], core, states)
    if kind == "attend":
        return core.attend(a, *(evaluate(part, core, states) for part in args[1:3]), *args[3:])
    if kind == "outer":
        return core.moment_times(a, *(evaluate(part, core, states) for part in args[1:]))
    if kind == "linear":
        return _linear(core, a, *args[1:])
    if kind in ("add", "max", "times", "inner", "divide"):
        b = evaluate(args[1], core, states)
        return {
            "add": lambda: a + b,
            "max": lambda: a + core.relu(b - a),
            "times": lambda: a * b,
            "divide": lambda: a / (1 + abs(b)),
            "inner": lambda: core.inner(a, b),
        }[kind]()
    if kind == "descent":
        return _descent(core, a, *args[1:])
    return {
        "scale": lambda: core.number(args[1]) * a,
        "clip": lambda: core.clip(a, core.number(args[1]), core.number(args[1]) + 1),
        "relu": lambda: core.relu(a),
        "abs": lambda: abs(a),
        "apply": lambda: core.apply(args[1], a),
        "index": lambda: core.index(a, args[1]),
        "rotate": lambda: core.rotate(a),
        "matrix": lambda: core.matrix(a),
        "softmax": lambda: core.softmax(a),
        "mean": lambda: core.mean(a, args[1]),
        "name": lambda: core.name(a),
        "assume": lambda: core.assume(a),
        "settle": lambda: core.iterate(lambda s: core.apply("tanh", s + a) / 3, core.constant("0", False)),
    }[kind]()


def _descent(core, target, weight, prox, lam, steps):
    eta, edge = core.number(Fraction(1 / (core.x_norm**2 + 1)).limit_denominator(50)), core.number("1/8")

    def step(w):
        score = core.inner(core.x, w)
        slope = score - target
        if weight != "linear":
            slope = core.clip(slope, -edge, 4 * edge) if weight == "clip" else core.apply(weight, score) - target
        w = w - eta * (core.mean(slope * core.x) + core.number(lam) * w)
        if prox == "l1":
            return core.relu(w - eta * edge) - core.relu(-w - eta * edge)
        return core.clip(w, -edge, 2 * edge) if prox == "box" else w

    start = core.constant("0", True)
    return core.iterate(step, start) if steps is None else core.repeat(steps, lambda t, w: (step(w),), [start])[0]


def _linear(core, target, method, steps):
    eta, half = core.number(Fraction(1 / (core.x_norm**2 + 1)).limit_denominator(50)), core.number("1/2")
    start = core.constant("0", True)

    def pull(w, labels=target):
        return core.mean((core.inner(core.x, w) - labels) * core.x) + half * w

    def momentum(t, w, m):
        m = core.number(Fraction(t % 3, 4) if method == "schedule" else "1/4") * m - eta * pull(w)
        return w + m, m

    if method == "newton":
        return core.repeat(min(steps, 6), lambda t, z: (2 * z - core.attend(z, core.x, z),), [eta * core.x])[0]
    if method == "by row":
        return core.iterate(lambda v: v - eta * (core.attend(v, core.x, core.x) + half * v - core.x), 0 * core.x)
    if method == "twice":
        return core.repeat(steps, lambda t, w: (w - eta**2 * pull(pull(w), 0),), [start])[0]
    if method == "limit":
        fixed = core.iterate(lambda w: w - eta * pull(w), start)
        return core.stands_for(core.repeat(8 * steps, momentum, [start, start])[0], fixed)
    return core.repeat(steps, momentum, [start, start])[0]


def _rows(view, n):
    """The rows of a view; with one row, all."""
    views = {"all": range(n), "first": range(n - 1), "odd": range(1, n, 2), "even": range(0, n, 2)}
    return views[view] or range(n)


def _matrix(core):
    return [[core.number(Fraction((2 * i + 3 * j) % 5 - 2, 3)) for j in range(core.d)] for i in range(core.d)]


class Traced:
    number, relu, clip, iterate = map(staticmethod, (sympy.Rational, tfc.relu, tfc.clip, tfc.iterate))
    stands_for, softmax = map(staticmethod, (tfc.stands_for, tfc.softmax))

    def __init__(self, data, x_norm, n=None):
        self.data, self.x, self.d, self.x_norm, self.n = data, data.x, data.d, x_norm, n or data.n

    def label(self, column):
        return self.data.y if self.data.y.scalar else self.data.y[column]

    def view(self, name):
        if name == "all" or self.n == 1:
            return self.data
        return self.data.split(1)[0] if name == "first" else self.data.folds(2)[int(name == "odd")][1]

    def mean(self, a, view="all"):
        return self.view(view).mean(a)

    def attend(self, query, key, value, name=None, normalize=False, view="all"):
        function = name and ((lambda t: sympy.Max(t, 0)) if name == "relu" else lambda t: FUNCTIONS[name](sympy, t))
        return self.view(view).attend(query, key, value, function, normalize)

    def select(self, losses, candidates, name):
        return tfc.select(candidates, by=losses, margin=0.1, name=name)

    def when(self, tests, branches, name):
        return tfc.when(tfc.ramp(tests[0], 0.0625, 0.0635), *branches)

    def name(self, a):
        return tfc.name(a, "named")

    def assume(self, a):
        return tfc.assume(a, -2.5, 3) if a.constants() is None else a

    def constant(self, text, vector):
        return (
            tfc.concat([self.number(text) / (i + 1) for i in range(self.d)])
            if vector
            else tfc.zeros() + self.number(text)
        )

    def apply(self, name, a):
        return tfc.apply(lambda t: FUNCTIONS[name](sympy, t), a)

    def inner(self, a, b):
        return a @ b

    def index(self, a, i):
        return a[i]

    def rotate(self, a):
        return tfc.concat(a[1:], a[0]) if self.d > 1 else a

    def matrix(self, a):
        return _matrix(self) @ a

    def moment_times(self, a, b, c):
        return self.data.mean(tfc.outer(a, b)) @ c

    def repeat(self, steps, body, starts):
        result = tfc.repeat(steps, body, *starts)
        return result if len(starts) > 1 else [result]


class Direct:
    """Values are arrays (tokens or 1, width) of mpmath numbers; the last token is the query."""

    def __init__(self, example, x_norm, outputs, margin):
        exact, labels = np.frompyfunc(mpmath.mpf, 1, 1), example.y.reshape(len(example.y), -1)
        self.x, self.y = exact(np.vstack([example.X, example.X_query])), exact(np.vstack([labels, 0 * labels[:1]]))
        (self.n, self.d), self.x_norm, self.outputs, self.margin = example.X.shape, x_norm, outputs, margin

    def label(self, column):
        return self.y[:, [column]]

    def attend(self, query, key, value, name=None, normalize=False, view="all"):
        key, value = (np.broadcast_to(part, (self.n + 1, part.shape[1]))[_rows(view, self.n)] for part in (key, value))
        weights = query @ key.T
        weights = weights if name is None else self.relu(weights) if name == "relu" else self.apply(name, weights)
        return weights @ value / (weights.sum(axis=1, keepdims=True) if normalize else len(key))

    def select(self, losses, candidates, name):
        """With the model's weights, as far as the margin allows them."""
        losses = np.array([loss[0, 0] for loss in losses])
        weights = np.array(self.outputs[name].reshape(-1).tolist() if name in self.outputs else [0, 0], object)
        weights = np.where(losses <= min(losses) + self.margin, np.maximum(weights, 0), 0) + 0 * losses
        weights = weights if sum(weights) else (losses == min(losses)) + 0 * losses
        return sum(weight * candidate for weight, candidate in zip(weights / sum(weights), candidates, strict=True))

    def when(self, tests, branches, name):
        return branches[int(tests[0][0, 0] < 0.063)] + 0 * branches[0] + 0 * branches[1]

    def name(self, a):
        return a

    assume = name

    def stands_for(self, result, fixed_point):
        return fixed_point

    def number(self, text):
        return mpmath.mpf(Fraction(text).numerator) / Fraction(text).denominator

    def constant(self, text, vector):
        return np.array([[self.number(text) / (i + 1) for i in range(self.d if vector else 1)]], object)

    def relu(self, a):
        return (a + abs(a)) / 2

    def clip(self, a, low, high):
        return np.frompyfunc(lambda t: min(max(t, low), high), 1, 1)(a)

    def apply(self, name, a):
        return np.frompyfunc(lambda t: FUNCTIONS[name](mpmath, t), 1, 1)(a)

    def inner(self, a, b):
        return (a * b).sum(axis=1, keepdims=True)

    def index(self, a, i):
        return a[:, [i]]

    def rotate(self, a):
        return np.roll(a, -1, axis=1)

    def matrix(self, a):
        return a @ np.array(_matrix(self), object).T

    def softmax(self, a):
        powers = np.frompyfunc(mpmath.exp, 1, 1)(a)
        return powers / powers.sum(axis=1, keepdims=True)

    def moment_times(self, a, b, c):
        a, b = (np.broadcast_to(part, self.x.shape)[: self.n] for part in (a, b))
        return c @ (b.T @ a) / self.n

    def mean(self, a, view="all"):
        rows = _rows(view, self.n)
        return a if len(a) == 1 else a[rows].sum(axis=0, keepdims=True) / len(rows)

    def repeat(self, steps, body, state):
        for t in range(steps):
            state = body(t, *state)
        return state

    def iterate(self, step, state):
        while abs((new := step(state)) - state).max() > 1e-24:
            state = new
        return new


def as_program(trees, x_norm, n=None):
    return lambda data: dict(
        zip(("prediction", "vector"), (evaluate(tree, Traced(data, x_norm, n)) for tree in trees), strict=True)
    )


def errors(trees, x_norm, example, outputs, margin):
    """The distance of a model's two outputs from the exact result."""
    with mpmath.workdps(40):
        exact = [evaluate(tree, Direct(example, x_norm, outputs, margin or 0))[-1] for tree in trees]
        return {
            name: mpmath.norm([a - b for a, b in zip(value, outputs[name].reshape(-1).tolist(), strict=True)])
            for name, value in zip(("prediction", "vector"), exact, strict=True)
        }


def compiled(trees, eps, **options):
    """The model at this tolerance or else at the best that the refusal names, and that tolerance."""
    program = as_program(trees, options["assume"].x_norm, options["assume"].n)
    try:
        return tfc.compile(program, eps=eps, **options), eps
    except tfc.ToleranceError as error:
        if not math.isfinite(eps := error.best):
            raise
    try:
        return tfc.compile(program, eps=eps, **options), eps
    except tfc.ToleranceError as error:
        raise AssertionError(f"the best tolerance, {eps}, does not compile") from error


def is_refusal(error):
    """Assumptions that a random fit cannot meet, and two names for one choice, are the generator's own faults."""
    ours = "no data meets", "always have the eigenvalue 0", "already named", "picks neither", "outside the interval"
    return isinstance(error, tfc.CertificationError) or any(text in error.cause for text in ours)


def worst_ratio(trees, model, example):
    """Of error to bound, on both engines; and the interpreter must agree with the direct reading too."""
    ratios, x_norm = [0.0], model.assumptions.x_norm
    for engine in ("fast", "dense")[model.metadata.target.paired :]:
        found = errors(trees, x_norm, example, model.run(*example, engine=engine), model.certificate.margin)
        own = testing.claim_errors(model, *example, engine=engine)
        for name, error in found.items():
            bound = model.certificates[name].value
            assert error <= bound, (name, engine, float(error), bound)
            assert abs(own[name][0] - error) <= bound + 1e-7, (name, engine, float(error), own[name][0])
            ratios.append(float(error / bound) if bound else 0.0)
    return max(ratios)
