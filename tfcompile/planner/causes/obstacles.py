"""What keeps a bound large, and the refusals that other passes tell apart."""

from typing import NamedTuple

from tfcompile.errors import Source, ToleranceError
from tfcompile.kernel.analysis.setting import Setting
from tfcompile.kernel.logic.arithmetic import Overflow
from tfcompile.kernel.rules.rule import Outcome


class TooSlow(ToleranceError):
    """A loop would need more layers than the limit, so a faster method may help."""


class TooFewSteps(ToleranceError):
    """A loop that stands for a fixed point stops too far from it."""


class Obstacle(NamedTuple):
    """One cause, and what may remove it. `kind` is the error for a tolerance that it puts out of reach."""

    cause: str
    hint: str
    source: Source | None = None
    kind: type[ToleranceError] = ToleranceError


class Blocked(Overflow):
    """No finite bound is found, for a known reason."""

    def __init__(self, obstacle: Obstacle, loops: tuple[Outcome, ...] = ()) -> None:
        super().__init__(obstacle.cause, obstacle.hint, obstacle.source)
        self.kind, self.loops = obstacle.kind, loops


def has_finer_type(setting: Setting) -> bool:
    """Whether the model is in float32, and could be in float64."""
    return float(setting.u) > 1e-10 and not setting.target.llama
