"""The model's half of each target: the facts that the forward pass, the exports and the reports need."""

from dataclasses import dataclass

from tfcompile.errors import InputError


@dataclass(frozen=True)
class TargetSpec:
    """How the models of one target run. A checkpoint stores only its `attention`, and whether it is `causal`."""

    name: str
    attention: str
    stride: int  # the model's layers for one layer of the circuit, whose writes run in the last of them
    softmax: bool  # whether scores become weights by softmax; else by ReLU, divided by the number of tokens
    exp_ulps: int | None  # the error of exp that a bound allows for, in units in the last place, if exp is used
    causal: bool = False  # whether each token holds a row and a query, and attends only to the tokens up to itself
    llama: bool = False  # whether it has a Llama's norms, rotary positions and gated MLP

    @property
    def kind(self) -> str:
        """What users call it."""
        return self.name if self.causal else "encoder"

    @property
    def paired(self) -> bool:
        """Whether it builds linear attention from two softmax heads that nearly cancel."""
        return self.softmax and not self.llama

    def tokens(self, n: int) -> int:
        """Return the number of tokens for n context rows."""
        return n if self.causal else n + 1

    def inputs(self, d: int, k: int) -> int:
        """Return the length of a token's input, for d features and k labels."""
        return d + k + d * self.causal

    def model_time(self, time: int) -> int:
        """Return the half-layers that a model has run when its circuit has run `time` of them."""
        return self.stride * (time + time % 2) - time % 2


RELU = TargetSpec("relu", "relu", stride=1, softmax=False, exp_ulps=None)
# Its first layer of two makes the copies that the heads of the second read.
SOFTMAX = TargetSpec("softmax", "softmax", stride=2, softmax=True, exp_ulps=4)
DECODER = TargetSpec("decoder", "relu", stride=1, softmax=False, exp_ulps=None, causal=True)
LLAMA = TargetSpec("llama", "softmax", stride=1, softmax=True, exp_ulps=None, causal=True, llama=True)
SPECS = {spec.name: spec for spec in (RELU, SOFTMAX, DECODER, LLAMA)}
ATTENTIONS = ("relu", "softmax")
KINDS = ("encoder", "decoder", "llama")  # what users choose as the target


def defaults(kind: object) -> tuple[str, str]:
    """Return the number format and the attention that a kind of model has, unless the user chooses."""
    return ("float32", "softmax") if is_llama(kind) else ("float64", "relu")


def check_options(kind: str, dtype: str, attention: str) -> None:
    """Refuse what this kind of model cannot have."""
    if kind == "decoder" and attention != "relu":
        raise InputError(f"a decoder needs ReLU attention, not {attention}", "the target llama has softmax")
    if kind == "llama" and attention != "softmax":
        raise InputError(f"a Llama has softmax attention, not {attention}", "leave attention out")
    if kind == "llama" and dtype != "float32":
        raise InputError(f"a Llama takes its norms and its softmax in float32, not {dtype}", "leave dtype out")


def is_llama(kind: object) -> bool:
    """Say whether a user's choice of target is the Llama."""
    return isinstance(kind, str) and kind == LLAMA.name


def is_causal(kind: str) -> bool:
    """Say whether the tokens of this kind of model attend only to those up to themselves."""
    return kind != "encoder"


def spec_of(attention: str, causal: bool = False) -> TargetSpec:
    """Look up the target of a model's metadata. An unknown one is refused."""
    if attention not in ATTENTIONS:
        raise InputError(f"its attention is {attention!r}, not {' or '.join(map(repr, ATTENTIONS))}")
    return next(spec for spec in SPECS.values() if (spec.attention, spec.causal) == (attention, causal))
