"""Training by Adam on fresh episodes, in one process or under torchrun. A killed run goes on where it last saved."""

import collections
import contextlib
import gc
import io
import math
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn.parallel import DistributedDataParallel

from tfcompile.errors import InputError, lacks_memory
from tfcompile.experiments.architecture import Architecture
from tfcompile.experiments.divergence import Ceiling
from tfcompile.experiments.evaluation import takes
from tfcompile.experiments.tasks import Episodes, Task
from tfcompile.format import llama_folder
from tfcompile.format.files import file_to_write, write_whole
from tfcompile.model.pairs import warn_of_pairs
from tfcompile.model.precision import full_precision
from tfcompile.model.transformer import Transformer
from tfcompile.progress import progress

_MOST_LAYERS = 256  # whose activations are kept for the backward pass
_WINDOW = 20  # steps between two looks at whether a run has diverged
_OPTIONS = {"start": "starting model", "rate": "learning rate", "steps": "number of steps", "anneal": "setting"}
_TRAINING = 1  # keeps the training episodes apart from those that any seed evaluates on


@dataclass(frozen=True)
class Regime:
    """With `anneal`, the learning rate falls to 0 along a cosine. Gradients are clipped to a norm of 1."""

    steps: int
    batch: int
    rate: float
    anneal: bool
    seed: int = 0

    def __post_init__(self) -> None:
        if min(self.steps, self.batch) < 1 or self.seed < 0:
            raise InputError("the steps and the batch must be at least 1, and the seed at least 0")
        if not 0 < self.rate <= 1:
            raise InputError(f"the learning rate must be above 0 and at most 1, not {self.rate:g}")


@dataclass(frozen=True)
class Preset:
    d: int
    n: int | None
    architecture: Architecture
    regime: Regime


SETTINGS = {
    "paper": Preset(20, None, Architecture(12, 64, 8, layer_norm=True), Regime(300_000, 64, 1e-4, anneal=False)),
    "small": Preset(5, 10, Architecture(4, 32, 4, layer_norm=False), Regime(8_000, 64, 3e-3, anneal=True)),
}


def train(
    model: Transformer, task: Task, regime: Regime, output: Path, device: torch.device, save_every: int = 200
) -> Transformer:
    """Trains a copy, writes it to `output` and the loss to OUTPUT.log.csv, and keeps OUTPUT.state until it is done."""
    if not takes(model, task):
        sizes = f"d = {model.assumptions.d} and n = {model.assumptions.n}"
        raise InputError(f"the model is for {sizes}; {task} has d = {task.d} and n = {task.n}")
    if model.layers > _MOST_LAYERS:
        raise InputError(f"training takes at most {_MOST_LAYERS} layers, and this model has {model.layers:,}")
    if model.metadata.outputs[0].width != 1:
        raise InputError("training needs a model that predicts one number")
    if save_every < 1:
        raise InputError("saves must be at least 1 step apart")
    (llama_folder.to_write if model.metadata.target.llama else file_to_write)(output)
    for ending in (".state", ".log.csv"):
        file_to_write(f"{output}{ending}")
    warn_of_pairs(model.metadata, 3)
    identity = asdict(regime) | {"task": repr(task), "start": model.weights().fingerprint()}
    identity |= {"layer_norm": model.metadata.layer_norm}
    record = {"task": str(task)} | {name: str(value) for name, value in asdict(regime).items()}
    checkpoint = model.checkpoint()
    metadata = replace(checkpoint.metadata, certificate=None, training=record)
    with (
        _processes(device, regime.batch) as (rank, world, device),
        torch.inference_mode(False),
        torch.enable_grad(),
        full_precision(device),
    ):
        trained = Transformer(replace(checkpoint, metadata=metadata)).to(device)
        ceiling = Ceiling(trained, task)
        run = _Run(trained.requires_grad_(), output, identity)
        went_on = _descend(run, task, regime, ceiling, save_every, rank, world)
        if not went_on or ceiling.is_passed_by(trained.requires_grad_(False)):
            if rank == 0:
                run.abandon(keep_state=len(run.losses) > save_every)
            raise InputError(
                f"training diverged by step {len(run.losses)}, so {output} is not written; {run.log} has the losses",
                f"lower the learning rate from {regime.rate:g}; a model with large weights needs a far lower one",
            )
        if rank == 0:
            run.finish()
    return trained


def _descend(run: "_Run", task: Task, regime: Regime, ceiling: Ceiling, save_every: int, rank: int, world: int) -> bool:
    """Whether it reached the last step. Losses stay on the device until a save or a look at them is due."""
    wrapped: Any = DistributedDataParallel(_Loss(run.model)) if world > 1 else _Loss(run.model)
    pending, moved = list[Tensor](), collections.deque[float](maxlen=_WINDOW)
    with progress("training", regime.steps) if rank == 0 else contextlib.nullcontext(lambda _: None) as advance:
        advance(len(run.losses))
        for done in range(len(run.losses) + 1, regime.steps + 1):
            pending.append(_step(wrapped, run.optimizer, task, regime, done - 1, rank, world))
            advance(1)
            look, save = done % _WINDOW == 0 or done == regime.steps, done == 1 or done % save_every == 0
            if not (look or save):
                continue
            results = torch.stack(pending) / world
            pending.clear()
            if world > 1:
                distributed.all_reduce(results)
            for loss, finite in results.tolist():
                run.losses.append(loss)
                moved.append(finite)
            high = 2 * sum(not loss < ceiling.value for loss in run.losses[-_WINDOW:]) > _WINDOW
            stalled = len(moved) == min(_WINDOW, regime.steps) and not any(moved)
            if look and (stalled or (high and ceiling.is_passed_by(run.model))):
                return False
            if save and rank == 0:
                run.save()
    return True


class _Loss(torch.nn.Module):
    """The mean square error at the query. For a decoder it is over all positions, each predicting the next label."""

    def __init__(self, model: Transformer) -> None:
        super().__init__()
        self.model = model

    def forward(self, episodes: Episodes) -> Tensor:
        if self.model.causal:
            queries, targets = episodes.next_rows
            predictions = self.model.prefixes(episodes.X, episodes.y, queries)
        else:
            predictions, targets = self.model(*episodes.inputs), episodes.target
        wanted = torch.from_numpy(targets).to(predictions, non_blocking=True)
        return (predictions.reshape(wanted.shape) - wanted).square().mean()


def _step(model: Any, optimizer: Any, task: Task, regime: Regime, step: int, rank: int, world: int) -> Tensor:
    """The loss, and 1 if the gradient was finite. Every process draws the whole batch, and takes its share."""
    episodes = task.episodes(regime.batch, (regime.seed, step, _TRAINING))[rank::world]
    loss = model(episodes)
    optimizer.zero_grad()
    loss.backward()
    # One wild episode must not end a run. Clipping turns a gradient that is not finite into zeros and NaNs.
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    for weight in model.parameters():
        if weight.grad is not None:
            weight.grad.nan_to_num_(0.0)
    optimizer.param_groups[0]["lr"] = regime.rate * (1 + math.cos(math.pi * step / regime.steps * regime.anneal)) / 2
    optimizer.step()
    return torch.stack([loss.detach().double(), norm.isfinite().double()])


class _Run:
    def __init__(self, model: Transformer, output: Path, identity: dict[str, Any]) -> None:
        self.model, self.output, self.identity = model, output, identity
        self.state, self.log = (output.with_name(output.name + ending) for ending in (".state", ".log.csv"))
        self.optimizer, self.losses = torch.optim.Adam(model.parameters()), list[float]()
        if self.state.exists():
            self._resume()

    def _resume(self) -> None:
        try:
            saved = torch.load(self.state, map_location="cpu", weights_only=True)
            other = [name for name, value in self.identity.items() if saved["identity"][name] != value]
            if not other:
                self.model.load_state_dict(saved["model"])
                self.optimizer.load_state_dict(saved["optimizer"])
                self.losses = saved["losses"].tolist()
        except Exception as error:  # unpickling damaged bytes can raise nearly anything
            if lacks_memory(error):
                raise
            raise InputError(f"{self.state} is damaged", "delete it to start again") from None
        if other:
            raise InputError(
                f"{self.state} is from a run with another {_OPTIONS.get(other[0], other[0])}",
                "repeat its options, or delete it to start again",
            )

    def save(self) -> None:
        content, losses = io.BytesIO(), torch.tensor(self.losses, dtype=torch.float64)
        parts = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        torch.save(parts | {"identity": self.identity, "losses": losses}, content)
        write_whole(self.state, content.getvalue())
        self._write_log()

    def _write_log(self) -> None:
        lines = (f"{step},{loss!r}\n" for step, loss in enumerate(self.losses, 1))
        write_whole(self.log, ("step,loss\n" + "".join(lines)).encode())

    def abandon(self, keep_state: bool) -> None:
        self._write_log()
        if not keep_state:
            self.state.unlink(missing_ok=True)

    def finish(self) -> None:
        self._write_log()
        self.model.save(self.output)
        self.state.unlink(missing_ok=True)


@contextlib.contextmanager
def _processes(device: torch.device, batch: int) -> Iterator[tuple[int, int, torch.device]]:
    """This process's rank, their number, and its device, from the variables that torchrun sets."""
    if (world := int(os.environ.get("WORLD_SIZE", "1"))) == 1:
        yield 0, 1, device
        return
    if batch % world:
        raise InputError(f"a batch of {batch} does not divide among {world} processes")
    if cuda := device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    with torch.cuda.device(device) if cuda else contextlib.nullcontext():
        distributed.init_process_group("nccl" if cuda else "gloo")
        try:
            yield distributed.get_rank(), world, device
            distributed.barrier()
        finally:
            gc.collect()  # the wrapped model holds the process group, whose threads must end before Python does
            distributed.destroy_process_group()
