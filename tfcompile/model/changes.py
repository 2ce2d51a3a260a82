"""What has been done to a model's modules, beyond their weights: hooks, and code or settings that were replaced."""

from typing import Any

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.modules import module as torch_modules
from torch.nn.utils import parametrize

from tfcompile.model.effective import only_derives_weight

_GLOBAL = ("_global_forward_hooks", "_global_forward_pre_hooks", "_global_backward_hooks", "_global_backward_pre_hooks")


def has_hooks(module: nn.Module) -> bool:
    """On the module, on a part of it, or on all modules. Those of prune and weight_norm count as weights instead."""
    return any(getattr(torch_modules, name) for name in _GLOBAL) or _has_own_hooks(module)


def _has_own_hooks(module: nn.Module) -> bool:
    if module._forward_hooks or module._backward_hooks or module._backward_pre_hooks:
        return True
    if module._forward_pre_hooks and not all(map(only_derives_weight, module._forward_pre_hooks.values())):
        return True
    return any(part is not None and _has_own_hooks(part) for part in module._modules.values())


def is_followed(tensor: torch.Tensor) -> bool:
    """Whether it carries a derivative, in either mode, or belongs to a transform of torch.func."""
    if (tensor.requires_grad and torch.is_grad_enabled()) or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return True
    return forward_ad.unpack_dual(tensor).tangent is not None


class Original:
    """A class's methods as they were written, by which a subclass or a patch shows."""

    def __init__(self, kind: type[nn.Module], *methods: str) -> None:
        self.kind, self.methods = kind, {name: getattr(kind, name) for name in methods}

    def patched(self, module: nn.Module) -> str | None:
        """The first method that is another."""
        kind, own = type(module), vars(module)
        for name, function in self.methods.items():
            if getattr(kind, name) is not function or (name in own and own[name] != function.__get__(module)):
                return name
        return None

    def difference(self, module: Any) -> str | None:
        """The end of a sentence that starts with the module's name."""
        if type(module) is not self.kind and not (
            isinstance(module, self.kind) and parametrize.type_before_parametrizations(module) is self.kind
        ):
            return f" was replaced by a {type(module).__name__}"
        return (name := self.patched(module)) and f".{name} was replaced"
