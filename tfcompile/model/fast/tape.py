"""The CPU's counterpart of a CUDA graph: torch's operations, recorded once and run again on the same buffers.

For small tensors that saves most of a step's time, which goes to Python, to views and to allocation.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_BYTES = 2**25  # of buffers, past which the operations are large enough to hide those costs
_TAKE_OUT = {"abs", "add", "amax", "bmm", "cat", "clamp", "index_select", "mm", "mul", "neg", "sub", "_softmax"}


class _Tape(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Callable[[], Any]] = []
        self.bytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise the first call imports torch's compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs := kwargs or {}))
        if self.bytes > _BYTES:
            self.calls.clear()
        elif op._schema.is_mutable:
            self.calls.append(
                functools.partial(
                    getattr(torch if "out" in kwargs else Tensor, op.overloadpacket.__name__), *args, **kwargs
                )
            )
        elif not _is_view(result, args):
            self.bytes += result.nbytes
            self.calls.append(_into(result, op, args, kwargs))
        return result


def _is_view(result: Any, args: tuple[Any, ...]) -> bool:
    first = result if isinstance(result, Tensor) else result[0]
    return isinstance(args[0], Tensor) and first.untyped_storage().data_ptr() == args[0].untyped_storage().data_ptr()


def _into(result: Tensor, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Any]:
    """By torch's Python functions where they take `out`, since they start four times as fast as its operators."""
    name = op.overloadpacket.__name__
    if name in ("clone", "_to_copy"):
        return functools.partial(result.copy_, args[0])
    if op is torch.ops.aten.relu.default:
        return functools.partial(torch.clamp_min, args[0], 0, out=result)
    if name in _TAKE_OUT:
        return functools.partial(getattr(torch, name), *args, **kwargs, out=result)
    return lambda: result.copy_(op(*args, **kwargs))


def record_cpu(work: Callable[[], None]) -> Callable[[], None]:
    """The first replay is the one that records."""
    calls: list[Callable[[], Any]] = []

    def replay() -> None:
        for call in calls:
            call()
        if not calls:
            with _Tape() as tape:
                work()
            calls.extend(tape.calls if tape.bytes <= _BYTES else [work])

    return replay
