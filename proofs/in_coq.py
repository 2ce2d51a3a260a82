"""The facts that the library in coq/ proves. Nothing here runs Coq."""

from dataclasses import dataclass

NOT_RUN = (
    "Coq was not run for this. It checks these proofs in every export: tfcompile export MODEL --to coq, then make."
)


@dataclass(frozen=True)
class CoqFact:
    name: str
    text: str
    file: str
    theorems: tuple[str, ...]

    @property
    def source(self) -> str:
        return f"{self.file}: {', '.join(self.theorems)}"

    def to_json(self) -> dict[str, str]:
        return {"name": self.name, "text": self.text, "source": self.source}


CAUCHY_SCHWARZ = CoqFact(
    "Cauchy–Schwarz", "An inner product is at most the product of the norms.", "Vectors.v", ("cauchy_schwarz",)
)
FLOATING_POINT = CoqFact(
    "the floating-point model",
    "Short of overflow, IEEE rounding to nearest errs by a relative u at most, or by an underflow.",
    "Ieee.v",
    ("binary64_obeys", "binary32_obeys"),
)
ROUNDED_SUM = CoqFact(
    "the bound on a rounded sum",
    "In any order, a sum of k + 1 non-zero terms errs by at most (1 + u)^k − 1 times the sum of their magnitudes.",
    "Rounding.v",
    ("rounded_sum",),
)
DESCENT = CoqFact(
    "descent contracts (for the square loss)",
    "A symmetric map stretches distances by at most the bound on its quadratic form. So a step on the square loss "
    "stretches them by at most its step factor.",
    "Descent.v",
    ("symmetric_norm", "descent_contracts"),
)
PROXIMAL = CoqFact(
    "proximal maps do not expand (for ℓ₁ and one box)",
    "The proximal map of an ℓ₁ penalty on a box lengthens no distance.",
    "Descent.v",
    ("prox_does_not_expand",),
)
GEOMETRIC = CoqFact(
    "errors add up geometrically",
    "If each step turns an error e into at most ρ·e + δ, L steps leave at most ρ^L·e + δ·(1 − ρ^L)/(1 − ρ).",
    "Descent.v",
    ("errors_add_up",),
)
