"""Which models have a theorem in Coq."""

from tfcompile.errors import InputError

COVERED = (
    "Coq's theorem covers unedited, unoptimized encoders with ReLU attention that predict ⟨x, w⟩ by descent on the "
    "square loss, with strong convexity and no intercept: ridge, least squares, lasso, elastic net, nonnegative and "
    "boxes"
)


class NotCovered(InputError):
    """`reason` says how the model differs from those that are covered."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"this model cannot be exported to Coq: {reason}", COVERED)
        self.reason = reason

    def __reduce__(self) -> tuple[type["NotCovered"], tuple[str]]:
        return NotCovered, (self.reason,)
