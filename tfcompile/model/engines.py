"""Which fast engine runs each target."""

from typing import TypeAlias

import torch

from tfcompile.format.targets import TargetSpec
from tfcompile.format.weights import Weights
from tfcompile.model.dense import DenseEngine
from tfcompile.model.fast.causal.engine import CausalEngine
from tfcompile.model.fast.engine import Engine
from tfcompile.model.fast.llama import LlamaEngine

Fast: TypeAlias = Engine | CausalEngine | LlamaEngine
AnyEngine: TypeAlias = Fast | DenseEngine


def fast_engine(weights: Weights, device: torch.device, target: TargetSpec, d: int) -> Fast:
    if target.llama:
        return LlamaEngine.planned(weights, target, device)
    return CausalEngine(weights, device, target, d) if target.causal else Engine(weights, device, target.softmax)
