"""The options that decide how a graph is built, as opposed to what it means."""

from dataclasses import dataclass
from typing import Any

from tfcompile.compiler.targets import TARGETS, Target
from tfcompile.errors import InputError
from tfcompile.format.arguments import flag, shown
from tfcompile.format.targets import ATTENTIONS, KINDS, check_options, defaults, is_causal, spec_of
from tfcompile.format.weights import DTYPES


@dataclass(frozen=True)
class Style:
    """`functions` puts sums of ReLUs in the "mlp" or in "heads". Without `reuse`, no two values share a channel."""

    dtype: str = "float64"
    attention: str = "relu"
    functions: str = "mlp"
    reuse: bool = True
    kind: str = "encoder"

    @staticmethod
    def of(dtype: Any, attention: Any, functions: str, reuse: bool, kind: str) -> "Style":
        """Where `dtype` or `attention` is None, it is the kind's own."""
        own = defaults(kind)
        return Style(
            own[0] if dtype is None else dtype, own[1] if attention is None else attention, functions, reuse, kind
        )

    def __post_init__(self) -> None:
        given: Any = getattr(self.dtype, "__name__", self.dtype)
        object.__setattr__(self, "dtype", given if isinstance(given, int) else str(given).removeprefix("torch."))
        one_of("dtype", self.dtype, DTYPES)
        one_of("attention", self.attention, ATTENTIONS)
        one_of("target", self.kind, KINDS)
        check_options(self.kind, self.dtype, self.attention)
        one_of("functions", self.functions, ("mlp", "heads"))
        object.__setattr__(self, "reuse", flag("reuse", self.reuse))
        if self.functions == "heads" and not self.target.curves_in_heads:
            raise InputError(f"{self.attention} heads cannot hold sums of ReLUs", "leave functions at 'mlp'")

    @property
    def target(self) -> Target:
        """The target that `attention` and `kind` name."""
        return TARGETS[spec_of(self.attention, self.causal).name]

    @property
    def causal(self) -> bool:
        """Whether a token attends only to those up to itself."""
        return is_causal(self.kind)


def one_of(option: str, value: Any, known: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in known:
        raise InputError(f"{option} must be {' or '.join(map(repr, known))}, not {shown(value)}")
