"""The model's half of each target: the facts that the forward pass, the exports and the reports need."""

from dataclasses import dataclass

from tfcompile.errors import InputError


@dataclass(frozen=True)
class TargetSpec:
    """How the models of one target run. A checkpoint stores only the name, as its `attention`."""

    name: str
    stride: int  # the model's layers for one layer of the circuit, whose writes run in the last of them
    softmax: bool  # whether scores become weights by softmax; else by ReLU, divided by the number of tokens
    exp_ulps: int | None  # the error of exp that a bound allows for, in units in the last place, if exp is used

    def model_time(self, time: int) -> int:
        """Return the half-layers that a model has run when its circuit has run `time` of them."""
        return self.stride * (time + time % 2) - time % 2


RELU = TargetSpec("relu", stride=1, softmax=False, exp_ulps=None)
# Its first layer of two makes the copies that the heads of the second read.
SOFTMAX = TargetSpec("softmax", stride=2, softmax=True, exp_ulps=4)
SPECS = {spec.name: spec for spec in (RELU, SOFTMAX)}


def spec_named(attention: str) -> TargetSpec:
    """Look up the target of a model's metadata. An unknown name is refused."""
    if attention not in SPECS:
        raise InputError(f"its attention is {attention!r}, not {' or '.join(map(repr, SPECS))}")
    return SPECS[attention]
