"""Every lemma that a derivation may apply. A mean over rows is an inner product, whose norm is the root mean square."""

import sympy
from sympy import Abs, Eq, Max, Min, sqrt

from tfcompile.kernel.logic.lemma import BOUND, STEP, Lemma, dot, norm, second_sequence, sequence

A, B, C, K, L, M, S = sympy.symbols("A B C K L M S", nonnegative=True)
e, f, h, k, u, width = sympy.symbols("e f h k u width", nonnegative=True)
alpha, beta, gamma, delta, eta, rho, start = sympy.symbols("alpha beta gamma delta eta rho start", nonnegative=True)
epsilon = sympy.Symbol("epsilon", nonnegative=True)
lam, low, high, least, most, before = sympy.symbols("lam low high least most before", real=True)
p, q, r, s = sympy.symbols("p q r s", real=True)
VECTORS = a, b, c, v, w = sympy.symbols("a b c v w", real=True)
x, gap = sequence, second_sequence

SUM = Lemma(
    "sum",
    "The norm of a sum is at most the sum of the norms, each times its coefficient's norm.",
    (S, C, A),
    S + C * A,
    given=(norm(a) <= S, norm(b) <= C * norm(v), norm(v) <= A),
    shows=norm(a + b) <= BOUND,
)
LARGER = Lemma(
    "larger",
    "The larger of two bounds covers both.",
    (A, B),
    Max(A, B),
    given=(p <= A, q <= B),
    shows=Max(p, q) <= BOUND,
)
PRODUCT = Lemma(
    "product",
    "The norm of a product, or an inner product, is at most the product of the norms.",
    (A, B),
    A * B,
    given=(norm(a) <= A, norm(b) <= B),
    shows=Abs(dot(a, b)) <= BOUND,
)
MEAN = Lemma(
    "mean",
    "A mean of weight times value is at most the weights' root mean square times the values' along any one direction.",
    (A, B),
    A * B,
    # v is the mean, a holds the weights, and b the values' inner products with v.
    given=(Eq(dot(v, v), dot(a, b)), norm(a) <= A, norm(b) <= B * norm(v)),
    shows=norm(v) <= BOUND,
)
COORDINATES = Lemma(
    "coordinates",
    "A vector whose coordinates are each at most A has a norm of at most A times the root of its width.",
    (width, A),
    sqrt(width) * A,
    given=(Eq(x(0), 0), Eq(x(STEP + 1) ** 2, x(STEP) ** 2 + p**2), Abs(p) <= A),
    shows=x(width) <= BOUND,
    steps=width,
)
SPECTRUM = Lemma(
    "spectrum",
    "Along any one direction, the rows' root mean square is at most the root of the greatest eigenvalue.",
    (beta,),
    sqrt(beta),
    given=(dot(a, a) <= beta * dot(v, v), Eq(norm(v), 1)),
    shows=norm(a) <= BOUND,
)
PRODUCT_ERROR = Lemma(
    "product error",
    "Factors of sizes A and B that err by e and f change their product by at most A·f + B·e + e·f.",
    (A, B, e, f),
    A * f + B * e + e * f,
    # The product of the perturbed factors, less that of the exact ones, is a + b + c.
    given=(norm(a) <= A * f, norm(b) <= B * e, norm(c) <= e * f),
    shows=norm(a + b + c) <= BOUND,
)
INTERPOLATION = Lemma(
    "interpolation",
    "On a piece of length h, a function whose second derivative is at most M lies within M·h²/8 of its chord.",
    (h, M),
    M * h**2 / 8,
    # The remainder of linear interpolation at s, with the second derivative p somewhere on the piece.
    given=(Eq(r, p * s * (s - h) / 2), s >= 0, s <= h, Abs(p) <= M),
    shows=Abs(r) <= BOUND,
)
CURVE_ERROR = Lemma(
    "curve error",
    "A table within ε of a K-Lipschitz function, at an argument that errs by e, errs by at most K·e + ε.",
    (K, e, epsilon),
    K * e + epsilon,
    # a is the table at the computed argument; b and c are the function at the computed and the exact one.
    given=(norm(a - b) <= epsilon, norm(b - c) <= K * norm(v), norm(v) <= e),
    shows=norm(a - c) <= BOUND,
)
GAMMA = Lemma(
    "gamma",
    "A term that passes through k roundings changes by a relative amount of at most k·u/(1 − k·u).",
    (k, u),
    k * u / (1 - k * u),
    requires=(2 * k * u <= 1,),
    given=(Eq(x(0), 0), x(STEP + 1) <= x(STEP) + u * (1 + x(STEP))),
    shows=x(k) <= BOUND,
    steps=k,
)
ROUNDING = Lemma(
    "rounding",
    "A sum errs by at most γ times its terms' total size before any cancellation, plus u² a coordinate for underflow.",
    (gamma, M, width, u),
    gamma * M + sqrt(width) * u**2,
    # v holds each coordinate's sum of absolute terms; a is the relative errors' share, and b that of underflow.
    given=(norm(a) <= gamma * norm(v), norm(v) <= M, dot(b, b) <= width * u**4),
    shows=norm(a + b) <= BOUND,
)
MASK = Lemma(
    "mask",
    "A mask that lets a token's computed score stay positive is smaller than this.",
    (gamma, A, u),
    (A * (1 + gamma) + u**2) / (1 - gamma),
    requires=(gamma < 1,),
    given=(s <= A, Abs(p - (s - r)) <= gamma * (A + r) + u**2, p > 0),
    shows=r < BOUND,
)
# For a score s and t = θ·s, p and q are exp(t) and exp(−t) by Taylor's theorem, with remainders of at most 2.
_t, _r1, _r2 = sympy.symbols("theta_s r_1 r_2", real=True)
_EXPONENTIALS = (
    *(Eq(value, 1 + t + t**2 / 2 + t**3 / 6 + rest * t**4 / 24) for value, t, rest in ((p, _t, _r1), (q, -_t, _r2))),
    *(relation for rest in (_r1, _r2) for relation in (rest >= 0, rest <= 2)),
    _t**2 <= h,
)
SINH = Lemma(
    "softmax pair",
    "Two softmax heads with the scores ±θ·s, where (θ·s)² ≤ h, give s up to a share 3h/16 of its terms.",
    (h, A),
    3 * h * A / 16,
    requires=(4 * h <= 1,),
    given=(*_EXPONENTIALS, Eq(2 * _t * r, (p - q) * s), _t**2 > 0, Abs(s) <= A),  # r is sinh(θ·s)/θ
    shows=Abs(r - s) <= BOUND,
)
COSH = Lemma(
    "terms of a softmax pair",
    "The two heads' terms, each A/2 times an exponential, add up to at most (1 + h)·A.",
    (h, A),
    (1 + h) * A,
    requires=(4 * h <= 1,),
    given=_EXPONENTIALS,
    shows=(p + q) * A / 2 <= BOUND,
)
SILU = Lemma(
    "silu as a ReLU",
    "silu(K·t)/K is within 0.28/K of relu(t). ReLUs of the total weight A on each side then err by 2A times that.",
    (A, k),
    2 * A * k * sympy.Rational(28, 100),
    # With k = 1/K and s = K·|t|, one ReLU errs by k·s/(1 + p). p is exp(s), which exceeds its Taylor polynomial.
    given=(
        s >= 0,
        p >= sum(s**i / sympy.factorial(i) for i in range(7)),
        Eq(q * (1 + p), s),
        Abs(r) <= 2 * A * k * q,
    ),
    shows=Abs(r) <= BOUND,
)
_BENT = (alpha <= s, s <= beta, least * s <= q, q <= most * s)  # s is mean ⟨z, v⟩², and q weighs it by slopes
LEAST_CURVATURE = Lemma(
    "least curvature",
    "A loss whose slopes are at least `least` adds at least this to the curvature.",
    (before, least, alpha, beta),
    before + Max(least, 0) * alpha + Min(least, 0) * beta,
    given=(p >= before, *_BENT[:3]),
    shows=p + q >= BOUND,
    lower=True,
)
MOST_CURVATURE = Lemma(
    "most curvature",
    "A loss whose slopes are at most `most` adds at most this to the curvature.",
    (before, most, alpha, beta),
    before + Max(most, 0) * beta + Min(most, 0) * alpha,
    given=(p <= before, *_BENT[:2], _BENT[3]),
    shows=p + q <= BOUND,
)
STEP_FACTOR = Lemma(
    "step factor",
    "A descent step stretches distances by at most this, where the loss's curvature lies between low and high.",
    (eta, lam, low, high),
    Max(Abs(1 - eta * (lam + low)), Abs(1 - eta * (lam + high))),
    # Two points' difference is multiplied by a symmetric matrix with the eigenvalues r.
    given=(Eq(r, 1 - eta * (lam + s)), low <= s, s <= high),
    shows=Abs(r) <= BOUND,
)
_RECURRENCE = (x(0) <= start, x(STEP + 1) <= rho * x(STEP) + delta)
CONVEX = Lemma(
    "convex loop",
    "Steps that stretch no distance, and each add δ, add L·δ in all.",
    (rho, start, delta, L),
    start + L * delta,
    requires=(rho <= 1,),
    given=_RECURRENCE,
    shows=x(L) <= BOUND,
    steps=L,
)
CONTRACTION = Lemma(
    "contraction loop",
    "Steps that shrink distances by ρ, and each add δ, add δ·(1 − ρ^L)/(1 − ρ) in all.",
    (rho, start, delta, L),
    rho**L * start + delta * (1 - rho**L) / (1 - rho),
    requires=(rho < 1,),
    given=_RECURRENCE,
    shows=x(L) <= BOUND,
    steps=L,
)
LIPSCHITZ = Lemma(
    "Lipschitz loop",
    "Steps that may stretch distances by ρ, and each add δ, add δ·(ρ^L − 1)/(ρ − 1) in all: sound, and soon useless.",
    (rho, start, delta, L),
    rho**L * start + delta * (rho**L - 1) / (rho - 1),
    requires=(rho > 1,),
    given=_RECURRENCE,
    shows=x(L) <= BOUND,
    steps=L,
)
FIXED_POINT = Lemma(
    "fixed point",
    "A contraction that moves 0 by at most A has its fixed point within A/(1 − ρ) of 0.",
    (rho, A),
    A / (1 - rho),
    requires=(rho < 1,),
    # v is the fixed point, and a the image of 0.
    given=(norm(v - a) <= rho * norm(v), norm(a) <= A),
    shows=norm(v) <= BOUND,
)
APPROACH = Lemma(
    "approach",
    "L exact steps of a contraction shrink the distance to its fixed point by ρ^L.",
    (rho, start, L),
    rho**L * start,
    requires=(rho < 1,),
    given=(x(0) <= start, x(STEP + 1) <= rho * x(STEP)),
    shows=x(L) <= BOUND,
    steps=L,
)
OBJECTIVE_GAP = Lemma(
    "objective gap",
    "L exact proximal steps of size η ≤ 1/curvature on a convex loss, from within A of a minimizer, leave this gap.",
    (eta, low, high, A, L),
    A**2 / (2 * eta * L),
    requires=(eta > 0, low >= 0, eta * high <= 1, L >= 1),
    # x is the squared distance to the minimizer; the proof of "proximal step" gives the rest.
    given=(x(0) <= A**2, 2 * eta * gap(STEP + 1) <= x(STEP) - x(STEP + 1), gap(STEP + 1) <= gap(STEP)),
    shows=gap(L) <= BOUND,
    steps=L,
)
NEAR_BEST = Lemma(
    "near the best",
    "If losses err by e and a tally rounds by f, a candidate gets a vote only within this of the least loss.",
    (e, h, f),
    2 * e + h * (2 + f),
    requires=(h > 0,),
    # Its loss is p and the least is q; as computed they are r and s. S adds up its excess over every other loss.
    given=(Abs(r - p) <= e, Abs(s - q) <= e, r - s <= S, 2 - S / h + f > 0),
    shows=p - q <= BOUND,
)
SHARES = Lemma(
    "shares",
    "K votes that err by e, as a vector, change the shares of a weight of 1 that they get in turn by at most 2K·e.",
    (K, e),
    2 * K * e,
    # A share is a difference of two ReLUs, whose inputs err by p and q: by at most √K·e, as sums of votes.
    given=(
        Eq(x(0), 0),
        Eq(x(STEP + 1) ** 2, x(STEP) ** 2 + r**2),
        Abs(r) <= Abs(p) + Abs(q),
        Max(p**2, q**2) <= K * e**2,
    ),
    shows=x(K) <= BOUND,
    steps=K,
)
BLEND = Lemma(
    "blend",
    "A convex blend of K values, each of norm at most A, has a norm of at most A.",
    (K, A),
    A,
    # x is the norm of the first terms, g the sum of their weights, and f the next weight.
    given=(Eq(x(0), 0), Eq(gap(0), 0), x(STEP + 1) <= x(STEP) + f * A, Eq(gap(STEP + 1), gap(STEP) + f), gap(K) <= 1),
    shows=x(K) <= BOUND,
    steps=K,
)
SUPREMUM = Lemma(
    "supremum",
    "A polynomial of degree k that is at most A on M Chebyshev nodes is at most this on their whole interval.",
    (A, k, M),
    A / (1 - 5 * k**2 / (4 * M**2)),
    requires=(M > 0, 2 * k <= M),
    # S is the supremum, and p the cosine of kπ/2M.
    given=(S * p <= A, 4 * M**2 * (1 - p) <= 5 * k**2),
    shows=S <= BOUND,
)
SPECTRAL = Lemma(
    "spectral transfer",
    "A function of Σ that is at most C on the spectrum stretches a vector by at most C.",
    (C, A),
    C * A,
    # Along the eigenvectors, x adds up the image's squared coordinates and g the vector's; p is the function's value.
    given=(
        Eq(x(0), 0),
        Eq(gap(0), 0),
        Eq(x(STEP + 1) ** 2, x(STEP) ** 2 + (p * q) ** 2),
        Eq(gap(STEP + 1), gap(STEP) + q**2),
        Abs(p) <= C,
        gap(width) <= A**2,
    ),
    shows=x(width) <= BOUND,
    steps=width,
)
POWER = Lemma(
    "power",
    "L factors of ρ are at least this.",
    (rho, L),
    rho**L,
    given=(Eq(x(0), 1), Eq(x(STEP + 1), rho * x(STEP))),
    shows=x(L) >= BOUND,
    steps=L,
    lower=True,
)
INVERSE = Lemma(
    "inverse",
    "Solving with Σ + λ, for eigenvalues of at least α, stretches a vector by at most 1/(α + λ).",
    (alpha, lam, A),
    A / (alpha + lam),
    requires=(alpha + lam > 0,),
    given=(s >= alpha, Abs(p) * (s + lam) <= A),
    shows=Abs(p) <= BOUND,
)
RIDGE = Lemma(
    "ridge solution",
    "The ridge fit to labels of root mean square A has at most this norm.",
    (alpha, lam, A),
    A / sqrt(Max(4 * lam, alpha + 2 * lam)),
    requires=(lam >= 0, alpha + lam > 0),
    # Along an eigenvector with the eigenvalue S², the fit is S/(S² + λ) times the labels' coordinate.
    given=(alpha <= S**2, Abs(p) * (S**2 + lam) <= S * A),
    shows=Abs(p) <= BOUND,
)
ROOT_MEAN_SQUARE = Lemma(
    "root mean square",
    "If |φ(s)| ≤ A and |s·φ(s)| ≤ B on the spectrum, the rows φ(Σ)·x have a root mean square norm of at most this.",
    (width, A, B),
    sqrt(width * A * B),
    # The mean square is the sum of s·φ(s)² over the eigenvalues; p is φ(s), and q is s·φ(s).
    given=(Eq(x(0), 0), Eq(x(STEP + 1) ** 2, x(STEP) ** 2 + p * q), Abs(p) <= A, Abs(q) <= B),
    shows=x(width) <= BOUND,
    steps=width,
)
SQUARING = Lemma(
    "squaring",
    "Squaring a matrix of norm A that errs by e, with a new error δ, gives one that errs by at most 2A·e + e² + δ.",
    (A, e, delta),
    (2 * A + e) * e + delta,
    # (R + E)² − R² is R·E + E·R, which is a, plus E², which is b.
    given=(norm(a) <= 2 * A * e, norm(b) <= e**2, norm(c) <= delta),
    shows=norm(a + b + c) <= BOUND,
)
keep, gain = sympy.symbols("keep gain", real=True)
KERNEL_FACTOR = Lemma(
    "kernel factor",
    "For a positive semidefinite matrix of norm at most K, keep + gain times that matrix has at most this norm.",
    (keep, gain, K),
    Max(Abs(keep), Abs(keep + gain * K)),
    given=(Eq(r, keep + gain * S), S <= K),  # S is an eigenvalue
    shows=Abs(r) <= BOUND,
)
WHITENING = Lemma(
    "whitening",
    "Among matrices X with ‖X‖² ≤ K, the map X ↦ keep·X + gain·X·XᵀX stretches Frobenius distances by at most this.",
    (keep, gain, K),
    Max(Abs(keep), Abs(keep + 3 * gain * K)),
    # The derivative is symmetric, and r is its quadratic form at a unit H. A is ‖H·Xᵀ‖², B is ‖XᵀH‖², and p is the
    # inner product of XᵀH with its transpose.
    given=(Eq(r, keep + gain * (A + B + p)), A <= K, B <= K, Abs(p) <= B),
    shows=Abs(r) <= BOUND,
)
_peak = Min(K, A / (3 * C))
WHITENED = Lemma(
    "whitened",
    "The step x ← (A − C·Σ)·x takes eigenvalues of Σ = mean(x xᵀ) that are at most K to ones that are at most this.",
    (A, C, K),
    Max(_peak * (A - C * _peak) ** 2, K * (A - C * K) ** 2),
    requires=(C > 0,),
    given=(Eq(r, S * (A - C * S) ** 2), S <= K),
    shows=r <= BOUND,
)
TRAPPED = Lemma(
    "trapped",
    "Steps that shrink a norm by ρ, and each add δ, never take it beyond both its start and δ/(1 − ρ).",
    (rho, start, delta),
    Max(start, delta / (1 - rho)),
    requires=(rho < 1,),
    given=_RECURRENCE,
    shows=x(L) <= BOUND,
    steps=L,
)
ROWS_WEIGHT = 8  # a larger one gives a faster rate, from a larger start
TWO_NORMS = Lemma(
    "two norms",
    "If a step takes A to ρ·A, and S to ρ·S + C·A, it shrinks S + M·A by this, for any M of at least 8C/(1 − ρ).",
    (rho,),
    rho + (1 - rho) / ROWS_WEIGHT,
    requires=(rho < 1,),
    given=(p <= rho * S + C * A, q <= rho * A, M * (1 - rho) >= ROWS_WEIGHT * C),
    shows=p + M * q <= BOUND * (S + M * A),
)
QUOTIENT = Lemma(
    "quotient",
    "At most A, over at least B, is at most A/B.",
    (A, B),
    A / B,
    requires=(B > 0,),
    given=(S * M <= A, M >= B),
    shows=S <= BOUND,
)
STATIONARY = Lemma(
    "stationary",
    "At a distance e from its minimizer, a ridge objective exceeds its minimum by at most (β + λ)·e².",
    (beta, lam, e),
    (beta + lam) * e**2,
    requires=(lam >= 0,),
    # a holds the minimizer's residuals, and b their change when v is added to the minimizer c; its gradient is 0.
    given=(Eq(dot(a, b) + lam * dot(c, v), 0), dot(b, b) <= beta * dot(v, v), dot(v, v) <= e**2),
    shows=dot(a + b, a + b) + lam * dot(c + v, c + v) - dot(a, a) - lam * dot(c, c) <= BOUND,
)
MOMENTUM = Lemma(
    "momentum",
    "With the momentum (1 − h)/(1 + h), a step that errs by e takes the Lyapunov function D below √(1 − h)·D + 2e.",
    (h, eta, lam, low, high),
    sqrt(1 - h),
    requires=(h > 0, 2 * h <= 1, h**2 <= eta * (lam + low), eta * (lam + high) <= 1),
    given=((1 - h) * A**2 + 2 * e * S >= S**2,),  # D goes from A to S, by "step with momentum"
    shows=BOUND * A + 2 * e >= S,
)
LYAPUNOV = Lemma(
    "Lyapunov loop",
    "If each step takes V to at most ρ²·V + γ²·δ², it shrinks by ρ whatever the root of V exceeds this by.",
    (rho, gamma, delta),
    gamma * delta / sqrt(1 - rho**2),
    requires=(rho < 1,),
    given=(A <= M + BOUND, rho**2 * A**2 + gamma**2 * delta**2 >= S**2),  # the root goes from A to S
    shows=rho * M + BOUND >= S,
)
RESIDUAL = Lemma(
    "residual",
    "If no point is further from the fixed point than K times its step's length, and that is A, it is within K·A.",
    (K, A),
    K * A,
    given=(norm(v) ** 2 <= K**2 * norm(a) ** 2, norm(a) <= A),
    shows=norm(v) <= BOUND,
)
FISTA = Lemma(
    "FISTA",
    "L steps of FISTA from within A of a minimizer, that each err by e, keep its Lyapunov function below this.",
    (A, e, L),
    A + e * L * (L + 3) / 2,
    given=(x(0) <= A, x(STEP + 1) ** 2 <= x(STEP) ** 2 + (STEP + 2) * e * x(STEP + 1)),  # by "step of FISTA"
    shows=x(L) <= BOUND,
    steps=L,
)
FISTA_GAP = Lemma(
    "gap of FISTA",
    "After L steps of size η ≤ 1/curvature on a convex loss, a Lyapunov function of at most A leaves this gap.",
    (eta, low, high, A, L),
    2 * A**2 / (eta * (L + 1) ** 2),
    requires=(eta > 0, low >= 0, eta * high <= 1),
    given=(eta * p * (L + 1) ** 2 / 2 + S**2 <= A**2,),  # p is the gap, and S a distance
    shows=p <= BOUND,
)
FISTA_TILT = Lemma(
    "FISTA near a minimizer",
    "For FISTA's gap, a point that a plain step moves by e counts as a minimizer whose norm is larger by this times e.",
    (B, h, L),
    B + 3 * h * (L + 1) ** 2 / 2,
    # The step's result minimizes the objective less a linear term of slope h·e/η, where FISTA's steps are h times as
    # long. That term acts as an error in each step, and so raises the Lyapunov function from M to at most S. It also
    # adds its slope times a distance, which is at most three times the planned function, to the gap.
    given=(M + B * e >= S,),
    shows=2 * S**2 + 3 * h * e * (M + BOUND * e) * (L + 1) ** 2 <= 2 * (M + BOUND * e) ** 2,
)

ALL = {lemma.name: lemma for lemma in list(globals().values()) if isinstance(lemma, Lemma)}
