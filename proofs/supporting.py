"""Statements that the kernel relies on without applying them as steps: they tie its lemmas to vectors and weights."""

import sympy
from sympy import Abs, Eq, Max

from tfcompile.ir.choices import CLEAN, EDGE, STEEPNESS
from tfcompile.kernel import lemmas
from tfcompile.kernel.deciding import TEST_ERROR
from tfcompile.kernel.lemmas import A, a, b, c, e, eta, f, gamma, gap, high, lam, low, p, q, r, s, v, x
from tfcompile.kernel.statement import BOUND, STEP, Lemma, dot, norm

ZERO = sympy.Integer(0)

TRIANGLE = Lemma(
    "triangle inequality",
    "The norm of a sum is at most the sum of the norms.",
    (e, f),
    e + f,
    given=(Eq(norm(a), e), Eq(norm(b), f)),
    shows=norm(a + b) <= BOUND,
)
NON_EXPANSIVE = Lemma(
    "non-expansive step",
    "On a convex objective, a step of at most 2/curvature has a step factor of at most 1.",
    (eta, lam, low, high),
    sympy.Integer(1),
    requires=(lam + low >= 0, low <= high, eta * (lam + high) <= 2),
    given=(),
    shows=lemmas.STEP_FACTOR.formula <= BOUND,
)

# The step goes from a to b, and v is any point. c is the loss's gradient at a, so (a − b)/η − c is a subgradient of
# the penalty at b.
_loss, _penalty = (sympy.symbols(f"{name}_a {name}_b {name}_v", real=True) for name in ("loss", "penalty"))
PROXIMAL_STEP = Lemma(
    "proximal step",
    "After a proximal step, the objective exceeds any point's by at most the gain in squared distance to it, over 2η.",
    (eta, high),
    ZERO,
    requires=(lemmas.OBJECTIVE_GAP.requires[0], lemmas.OBJECTIVE_GAP.requires[2]),
    given=(
        _loss[2] >= _loss[0] + dot(c, v - a),
        _loss[1] <= _loss[0] + dot(c, b - a) + high / 2 * dot(b - a, b - a),
        eta * _penalty[2] >= eta * _penalty[1] + dot(a - b - eta * c, v - b),
    ),
    shows=2 * eta * (_loss[1] + _penalty[1] - _loss[2] - _penalty[2]) - dot(a - v, a - v) + dot(b - v, b - v) <= BOUND,
)
PAIR = Lemma(
    "pair of ReLUs",
    "relu(t) − relu(−t) is t, so two heads attend linearly, and two neurons copy or clear a channel.",
    (),
    ZERO,
    given=(),
    shows=Abs(Max(s, 0) - Max(-s, 0) - s) <= BOUND,
)
ROUNDED_PAIR = Lemma(
    "rounded pair",
    "If each ReLU of a pair gets an input that errs by γ·A, the pair errs by 2γ·A, and its terms weigh A + 2γ·A.",
    (gamma, A),
    2 * gamma * A,
    given=(Abs(s) <= A, Abs(p - s) <= gamma * A, Abs(q + s) <= gamma * A),
    shows=Max(Abs(Max(p, 0) - Max(q, 0) - s), Max(p, 0) + Max(q, 0) - A) <= BOUND,
)
GAMMAS = Lemma(
    "roundings in a row",
    "Relative errors of γ(e) and then γ(f) amount to at most γ(e + f).",
    (e, f, lemmas.u),
    lemmas.GAMMA.instance(e + f, lemmas.u),
    requires=(2 * (e + f) * lemmas.u <= 1,),
    given=(Eq(p, lemmas.GAMMA.instance(e, lemmas.u)), Eq(q, lemmas.GAMMA.instance(f, lemmas.u))),
    shows=p + q + p * q <= BOUND,
)
SQUARES = Lemma(
    "product by squares",
    "With each square within ε, ((p + q)² − (p − q)²)/4 is within ε/2 of p·q.",
    (lemmas.epsilon,),
    lemmas.epsilon / 2,
    given=(Abs(r - (p + q) ** 2) <= lemmas.epsilon, Abs(s - (p - q) ** 2) <= lemmas.epsilon),
    shows=Abs((r - s) / 4 - p * q) <= BOUND,
)

_left, _after = Max(1 - e, 0), Max(1 - e - f, 0)  # of a weight of 1, after votes of e, and after one more of f
DEALING = Lemma(
    "dealing out",
    "A share is what its vote takes of the weight that is left: from 0 to the vote, and all that is left once the "
    "votes reach 1. A tally of 2 that rounds by at most 1 is such a vote.",
    (e, f),
    ZERO,
    given=(p >= 1,),
    shows=Max(_after - _left, _left - _after - f, Max(1 - e - Max(p, 0), 0)) <= BOUND,
)
_near = sympy.Rational(CLEAN) + TEST_ERROR
SWITCH = Lemma(
    "switch",
    "At a clean test, as computed, the first branch's share is 0 or 1, and its flag is at least 2 or is 0.",
    (),
    ZERO,
    given=(p <= _near, q >= 1 - _near),
    shows=Max(
        Max(p - EDGE, 0),
        Abs((Max(q - EDGE, 0) - Max(q - 1 + EDGE, 0)) / (1 - 2 * EDGE) - 1),
        2 - STEEPNESS * (EDGE - p),
        STEEPNESS * (EDGE - q),
    )
    <= BOUND,
)
ORACLE = Lemma(
    "oracle inequality",
    "If every validation loss is within e of its risk, a loss within γ of the least has a risk within γ + 2e of any.",
    (gamma, e),
    gamma + 2 * e,
    # The two candidates have the losses p and q, and the risks r and s.
    given=(Abs(p - r) <= e, Abs(q - s) <= e, p <= q + gamma),
    shows=r - s <= BOUND,
)
SUPERPOSITION = Lemma(
    "superposition",
    "In a linear recurrence, the final error is the sum of each step's error, carried to the end.",
    (lemmas.L,),
    ZERO,
    # x is the error so far, carried to the end: each step adds its own, of size f, and g adds up those sizes.
    given=(Eq(x(0), gap(0)), x(STEP + 1) <= x(STEP) + f, Eq(gap(STEP + 1), gap(STEP) + f)),
    shows=x(lemmas.L) - gap(lemmas.L) <= BOUND,
    steps=lemmas.L,
)
IN_FLOATS = Lemma(
    "transfers in floats",
    "If transfers are computed with roundings of e in all, relative to the largest result A, none exceeds A/(1 − e·A).",
    (A, e),
    A / (1 - e * A),
    requires=(e * A < 1,),
    given=(A + lemmas.S * e * A >= lemmas.S,),  # S is the largest exact transfer, which carries those roundings too
    shows=lemmas.S <= BOUND,
)
DOUBLING = Lemma(
    "doubling",
    "With R = c − A, the step A ← 2c·A − A² squares R; and w ← (1 + R)·w carries w − (1 − R)·w* along with it.",
    (),
    ZERO,
    given=(Eq(r, p - q),),  # these are powers of one matrix, so they multiply as numbers do
    shows=Max(Abs(p**2 - (2 * p * q - q**2) - r**2), Abs((1 + r) * s - (1 - r**2) - (1 + r) * (s - (1 - r)))) <= BOUND,
)
