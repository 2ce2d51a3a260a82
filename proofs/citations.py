"""The textbook facts that stay unproved."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Citation:
    """`checked` says that the fact has been compared with the text of its source."""

    name: str
    text: str
    source: str
    checked: bool = False


def _checked(name: str, text: str, source: str) -> Citation:
    return Citation(name, text, source, checked=True)


def _unchecked(name: str, text: str, source: str) -> Citation:
    """The mark is part of the source, so that no report can print one without the other."""
    return Citation(name, text, f"{source} (unchecked against that text)")


MEAN_VALUE = _unchecked(
    "the mean value theorem",
    "A chord's slope lies among the function's; and f less its chord is f″·(t − a)(t − b)/2, for some value of f″.",
    "Süli and Mayers, An Introduction to Numerical Analysis, ch. 6 and appendix A",
)
EXPONENTIAL = _checked(
    "the exponential",
    "exp(t) ≥ 1 + t, and exp(t)·exp(−t) = 1. It differs from its cubic Taylor polynomial by t⁴/24 times its value "
    "somewhere between 0 and t, which is below 2 where |t| ≤ 1/2.",
    "Mathlib, Real.add_one_le_exp and taylor_mean_remainder_lagrange",
)
SOFTMAX = _unchecked(
    "the softmax's Jacobian",
    "It is diag(p) − p·pᵀ, whose eigenvalues lie from 0 to 1/2.",
    "Böhning, Multinomial Logistic Regression Algorithm, 1992",
)
MATRIX_NORMS = _unchecked(
    "matrix norms",
    "A symmetric matrix's norm is its largest eigenvalue in magnitude, and its quadratic form bounds its eigenvalues. "
    "Any matrix's norm is at most its Frobenius norm, and the root of its largest row and column sums' product.",
    "Horn and Johnson, Matrix Analysis, 2nd ed., ch. 4 and 5",
)
BANACH = _checked(
    "Banach's fixed-point theorem",
    "A contraction of a closed ball into itself has exactly one fixed point.",
    "Rudin, Principles of Mathematical Analysis, Theorem 9.23; Mathlib, ContractingWith.exists_fixedPoint'",
)
CONVEXITY = _unchecked(
    "convex functions",
    "A convex function lies above its tangents, and below them plus half its curvature times the squared distance. "
    "A non-decreasing, non-expansive P on the line is the proximal map of a convex R, "
    "and t − P(t) is a subgradient at P(t).",
    "Bauschke and Combettes, Convex Analysis and Monotone Operator Theory in Hilbert Spaces, "
    "2nd ed., ch. 17, 18 and 24",
)
INTERPOLATION = _unchecked(
    "smooth convex functions",
    "A convex function with a 1-Lipschitz gradient exceeds each tangent by at least half the squared distance between "
    "the gradients at the two points.",
    "Nesterov, Introductory Lectures on Convex Optimization, Theorem 2.1.5",
)
DEFINITE = _unchecked(
    "positive definite matrices",
    "A symmetric matrix whose pivots are all positive is positive definite. Its entries times the inner products of "
    "any vectors then add up to at least 0.",
    "Horn and Johnson, Matrix Analysis, 2nd ed., ch. 7",
)
ONTO = _unchecked(
    "invariance of domain",
    "A continuous, injective map of a Euclidean space into itself is open. If it shrinks no distance by more than some "
    "factor, its image is closed too, so it takes every value once.",
    "Hatcher, Algebraic Topology, Theorem 2B.3",
)
EIGENVECTORS = _unchecked(
    "the spectral theorem",
    "mean(z zᵀ) has orthonormal eigenvectors. Along one with the eigenvalue s, mean(e·z) is √s times a coordinate of e "
    "in an orthonormal system of the rows.",
    "Horn and Johnson, Matrix Analysis, 2nd ed., ch. 2",
)
SCHUR_PRODUCT = _checked(
    "the Schur product theorem",
    "The entrywise product of positive semidefinite matrices is positive semidefinite.",
    "Mathlib, Matrix.PosSemidef.hadamard",
)
MEAN_VALUE_INEQUALITY = _checked(
    "the mean value inequality",
    "On a convex set, a map stretches distances by at most the largest norm of its derivative.",
    "Mathlib, Convex.norm_image_sub_le_of_norm_fderiv_le",
)
CHEBYSHEV = _unchecked(
    "Chebyshev nodes",
    "A polynomial of degree k < M is at most its largest value on M Chebyshev nodes, over cos(kπ/2M); and that cosine "
    "is at least 1 − 5k²/4M².",
    "Ehlich and Zeller, Schwankung von Polynomen zwischen Gitterpunkten, 1964, Satz 2",
)
HOEFFDING = _unchecked(
    "Hoeffding's inequality",
    "A mean of m independent values from an interval of length B is farther than t from its expectation with a "
    "probability of at most 2·exp(−2m·t²/B²).",
    "Hoeffding, Probability Inequalities for Sums of Bounded Random Variables, 1963, Theorem 2",
)
MIXED_NOISE = _checked(
    "nearly Bayes-optimal selection",
    "Let n ≥ d/10, and let the noise have one of K positive levels. The Bayes ridge of each level, chosen on about "
    "n^(2/3)·(log K)^(1/3) held-out rows and then clipped, exceeds the Bayes risk by O((log K / n)^(1/3)).",
    "Bai, Chen, Wang, Xiong and Mei, Transformers as Statisticians, arXiv 2306.04637, Theorem I.1",
)
