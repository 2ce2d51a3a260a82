"""Runs a tied loop by recording a few steps once and replaying them: as a CUDA graph, or from a tape on the CPU."""

import functools
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tfcompile.format.weights import Array
from tfcompile.model.changes import is_followed
from tfcompile.model.fast.run import Memo, Run, State

Step = Callable[[State, Run], None]
_recording = threading.Lock()  # a process can record one graph at a time
Record = Callable[[Callable[[], None]], Callable[[], None]]
_PERIOD, _WARM_UP, _RECORDED = 16, 3, 4  # the most layers in a step; steps before recording, and in one replay
_WORTH, _WORTH_A_GRAPH = _WARM_UP + 32, _WARM_UP + 64  # steps from which recording pays


def segments(schedule: Array) -> Iterator[tuple[list[int], int]]:
    """The schedule as runs (blocks, repeats), with long periodic stretches rolled up."""
    stretches = []
    for period in range(1, min(_PERIOD, len(schedule) // _WORTH) + 1):
        edges = np.flatnonzero(np.diff(np.r_[False, schedule[period:] == schedule[:-period], False]))
        starts, stops = edges[::2], edges[1::2] + period
        long = stops - starts >= _WORTH * period
        stretches += [
            (start, period, stop) for start, stop in zip(starts[long].tolist(), stops[long].tolist(), strict=True)
        ]
    done = 0
    for start, period, stop in sorted(stretches):
        if (repeats := (stop - max(start, done)) // period) >= _WORTH:
            start = max(start, done)
            yield from _once(schedule[done:start])
            yield schedule[start : start + period].tolist(), repeats
            done = start + period * repeats
    yield from _once(schedule[done:])


def _once(layers: Array) -> Iterator[tuple[list[int], int]]:
    """In short runs, between which a progress bar can move."""
    return ((layers[start : start + _PERIOD].tolist(), 1) for start in range(0, len(layers), _PERIOD))


@functools.cache
def _stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def record_cuda(work: Callable[[], None]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with (
        _recording,
        torch.cuda.graph(graph, stream=_stream(torch.cuda.current_device()), capture_error_mode="thread_local"),
    ):
        work()
    return graph.replay


def is_recordable(*inputs: Tensor) -> bool:
    """A replay carries no derivatives, and no tracer sees it."""
    transformed = torch._C._are_functorch_transforms_active() or torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]
    return not transformed and not any(type(part) is not Tensor or is_followed(part) for part in inputs)


def repeat(
    step: Step, written: Collection[int], state: State, run: Run, count: int, record: Record | None
) -> Iterator[int]:
    """Takes `count` steps, which change the `written` groups, and yields how many it has taken since it last did."""
    if record is not None and count >= (_WORTH_A_GRAPH if record is record_cuda else _WORTH):
        for _ in range(_WARM_UP):  # fills the memo with what the loop does not change
            before = list(state)
            step(state, run)
            yield 1
        count -= _WARM_UP
        if _shapes(before) == _shapes(state):
            replay = record(_in_place(step, state, run, written))
            for _ in range(count // _RECORDED):
                replay()
                yield _RECORDED
            count %= _RECORDED
    for _ in range(count):
        step(state, run)
        yield 1


def _shapes(state: State) -> list[torch.Size | None]:
    return [None if value is None else value.shape for value in state]


def _in_place(step: Step, state: State, run: Run, written: Collection[int]) -> Callable[[], None]:
    """Some steps on fixed buffers. They keep a memo of their own, since it goes by a tensor's identity."""
    buffers = {index: value.clone() for index in written if (value := state[index]) is not None}
    for index, buffer in buffers.items():
        state[index] = buffer

    def work() -> None:
        own, known = list(state), replace(run, memo=Memo(run.memo))
        for _ in range(_RECORDED):
            step(own, known)
        results = [(buffer, value.clone()) for index, buffer in buffers.items() if (value := own[index]) is not None]
        for buffer, result in results:  # cloned first, in case one result is another's buffer
            buffer.copy_(result)

    return work
