"""How each lemma is proved: which facts about vectors the solver gets, and which cited facts justify its hypotheses."""

from dataclasses import dataclass
from typing import Any

from sympy import Abs, Eq, Expr

from tfcompile.kernel.logic import lemmas
from tfcompile.kernel.logic.lemma import STEP, Lemma, dot, norm
from tfcompile.kernel.logic.lemmas import A, a, b, c, eta, gap, v, x
from tfcompile.proofs import citations as cited
from tfcompile.proofs import in_coq, supporting
from tfcompile.proofs.citations import Citation
from tfcompile.proofs.in_coq import CoqFact


@dataclass(frozen=True)
class Fact:
    """An instance of something that holds for all vectors."""

    relation: Any
    origin: Citation | CoqFact | Lemma | None  # None for the definition of the norm


def square(vector: Expr) -> Fact:
    return Fact(Eq(norm(vector) ** 2, dot(vector, vector)), None)


def cauchy_schwarz(left: Expr, right: Expr) -> Fact:
    return Fact(Abs(dot(left, right)) <= norm(left) * norm(right), in_coq.CAUCHY_SCHWARZ)


def triangle(left: Expr, right: Expr) -> Fact:
    return Fact(norm(left + right) <= norm(left) + norm(right), supporting.TRIANGLE)


@dataclass(frozen=True)
class Proof:
    """A lemma about a sequence is proved by induction on `invariant`, which is by default its own conclusion."""

    lemma: Lemma
    facts: tuple[Fact, ...] = ()
    rests_on: tuple[Citation | CoqFact | Lemma, ...] = ()
    invariant: Any = None

    @property
    def origins(self) -> list[Citation | CoqFact | Lemma]:
        return list(dict.fromkeys([*(fact.origin for fact in self.facts if fact.origin), *self.rests_on]))


_ALL = (  # each comes after those that it rests on
    Proof(supporting.TRIANGLE, (square(a), square(b), square(a + b), cauchy_schwarz(a, b))),
    Proof(supporting.PAIR),
    Proof(supporting.ROUNDED_PAIR),
    Proof(supporting.GAMMAS),
    Proof(supporting.SQUARES),
    Proof(supporting.NON_EXPANSIVE),
    Proof(supporting.PROXIMAL_STEP, (square(b - a),), (cited.CONVEXITY,)),
    Proof(lemmas.SUM, (triangle(a, b),), (cited.MATRIX_NORMS,)),
    Proof(lemmas.LARGER),
    Proof(lemmas.PRODUCT, (cauchy_schwarz(a, b),)),
    Proof(lemmas.MEAN, (square(v), cauchy_schwarz(a, b))),
    Proof(lemmas.COORDINATES, invariant=x(STEP) ** 2 <= STEP * A**2),
    Proof(lemmas.SPECTRUM, (square(a), square(v)), (cited.MATRIX_NORMS,)),
    Proof(lemmas.PRODUCT_ERROR, (triangle(a, b), triangle(a + b, c)), (lemmas.PRODUCT, lemmas.MEAN)),
    Proof(lemmas.INTERPOLATION, rests_on=(cited.MEAN_VALUE,)),
    Proof(lemmas.CURVE_ERROR, (triangle(a - b, b - c),), (lemmas.INTERPOLATION, cited.MEAN_VALUE)),
    Proof(lemmas.GAMMA, rests_on=(in_coq.FLOATING_POINT,)),
    Proof(
        lemmas.ROUNDING,
        (triangle(a, b), square(b)),
        (lemmas.GAMMA, supporting.GAMMAS, supporting.ROUNDED_PAIR, in_coq.ROUNDED_SUM),
    ),
    Proof(lemmas.MASK, rests_on=(lemmas.GAMMA,)),
    Proof(supporting.QUOTIENTS, rests_on=(in_coq.FLOATING_POINT,)),
    Proof(supporting.ROUNDED_SCORE, rests_on=(cited.EXPONENTIAL,)),
    Proof(supporting.SINKS, rests_on=(cited.EXPONENTIAL,)),
    Proof(lemmas.SINH, rests_on=(cited.EXPONENTIAL, supporting.SINKS)),
    Proof(lemmas.COSH, rests_on=(cited.EXPONENTIAL, supporting.ROUNDED_SCORE, supporting.QUOTIENTS)),
    Proof(lemmas.SILU, rests_on=(cited.EXPONENTIAL,)),
    Proof(lemmas.LEAST_CURVATURE, rests_on=(cited.MEAN_VALUE,)),
    Proof(lemmas.MOST_CURVATURE, rests_on=(cited.MEAN_VALUE, cited.SOFTMAX)),
    Proof(lemmas.STEP_FACTOR, rests_on=(in_coq.DESCENT, in_coq.PROXIMAL, cited.MATRIX_NORMS)),
    Proof(lemmas.CONVEX),
    Proof(lemmas.CONTRACTION, rests_on=(in_coq.GEOMETRIC,)),
    Proof(lemmas.LIPSCHITZ),
    Proof(lemmas.FIXED_POINT, (triangle(v - a, a),), (cited.BANACH,)),
    Proof(lemmas.APPROACH),
    Proof(lemmas.OBJECTIVE_GAP, (), (supporting.PROXIMAL_STEP,), 2 * eta * STEP * gap(STEP) + x(STEP) <= A**2),
    Proof(supporting.DEALING),
    Proof(supporting.SWITCH),
    Proof(supporting.ORACLE),
    Proof(lemmas.NEAR_BEST, rests_on=(supporting.DEALING,)),
    Proof(lemmas.SHARES, (), (in_coq.CAUCHY_SCHWARZ,), x(STEP) ** 2 <= 4 * STEP * lemmas.K * lemmas.e**2),
    Proof(lemmas.BLEND, (), (supporting.TRIANGLE, supporting.DEALING, supporting.SWITCH), x(STEP) <= gap(STEP) * A),
    Proof(supporting.SUPERPOSITION, rests_on=(supporting.TRIANGLE,)),
    Proof(supporting.IN_FLOATS, rests_on=(supporting.SUPERPOSITION, in_coq.FLOATING_POINT)),
    Proof(supporting.DOUBLING),
    Proof(lemmas.SUPREMUM, rests_on=(cited.CHEBYSHEV, supporting.IN_FLOATS)),
    Proof(lemmas.SPECTRAL, (), (cited.EIGENVECTORS, supporting.SUPERPOSITION), x(STEP) ** 2 <= lemmas.C**2 * gap(STEP)),
    Proof(lemmas.POWER),
    Proof(lemmas.INVERSE, rests_on=(lemmas.SPECTRAL,)),
    Proof(lemmas.RIDGE, rests_on=(lemmas.SPECTRAL,)),
    Proof(lemmas.ROOT_MEAN_SQUARE, (), (cited.EIGENVECTORS,), x(STEP) ** 2 <= STEP * A * lemmas.B),
    Proof(lemmas.SQUARING, (triangle(a, b), triangle(a + b, c)), (supporting.DOUBLING, cited.MATRIX_NORMS)),
    Proof(supporting.BELOW_DIAGONAL, (square(a - b),)),
    Proof(lemmas.KERNEL_FACTOR, rests_on=(cited.MATRIX_NORMS, cited.SCHUR_PRODUCT, supporting.BELOW_DIAGONAL)),
    Proof(lemmas.WHITENING, rests_on=(cited.MATRIX_NORMS, in_coq.CAUCHY_SCHWARZ, cited.MEAN_VALUE_INEQUALITY)),
    Proof(lemmas.WHITENED, rests_on=(cited.EIGENVECTORS,)),
    Proof(lemmas.TRAPPED),
    Proof(lemmas.TWO_NORMS),
    Proof(lemmas.QUOTIENT),
    Proof(lemmas.STATIONARY, (square(v),), (cited.MATRIX_NORMS,)),
    Proof(supporting.INEXACT_STEP, (), (cited.CONVEXITY,)),
    Proof(supporting.MOMENTUM_STEP, rests_on=(supporting.INEXACT_STEP,)),
    Proof(supporting.FIRST_STEP, rests_on=(supporting.INEXACT_STEP,)),
    Proof(supporting.FISTA_STEP, rests_on=(supporting.INEXACT_STEP,)),
    Proof(lemmas.MOMENTUM, rests_on=(supporting.MOMENTUM_STEP, supporting.FIRST_STEP)),
    Proof(lemmas.LYAPUNOV, rests_on=(cited.INTERPOLATION, cited.DEFINITE)),
    Proof(lemmas.RESIDUAL, rests_on=(cited.INTERPOLATION, cited.DEFINITE, cited.ONTO)),
    Proof(lemmas.FISTA, rests_on=(supporting.FISTA_STEP,)),
    Proof(lemmas.FISTA_GAP, rests_on=(lemmas.FISTA,)),
    Proof(lemmas.FISTA_TILT, rests_on=(lemmas.FISTA_GAP,)),
)
PROOFS = {proof.lemma: proof for proof in _ALL}
CITED_LEMMAS: dict[Lemma, Citation] = {}  # a kernel lemma that is taken from the literature goes here


def citations(lemma: Lemma) -> list[Citation]:
    """All that a lemma takes on trust."""
    return [fact for fact in _facts(lemma) if isinstance(fact, Citation)]


def coq_facts(lemma: Lemma) -> list[CoqFact]:
    """All that it takes from the Coq library."""
    return [fact for fact in _facts(lemma) if isinstance(fact, CoqFact)]


def _facts(lemma: Lemma) -> list[Citation | CoqFact]:
    if lemma not in PROOFS:
        return [CITED_LEMMAS[lemma]] if lemma in CITED_LEMMAS else []
    found = (_facts(origin) if isinstance(origin, Lemma) else [origin] for origin in PROOFS[lemma].origins)
    return list(dict.fromkeys(fact for listed in found for fact in listed))


def status(lemma: Lemma) -> str:
    return "proved" if lemma in PROOFS else "cited" if lemma in CITED_LEMMAS else "unproved"
