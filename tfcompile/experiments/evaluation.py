"""Models and baselines on the same episodes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from tfcompile.errors import InputError
from tfcompile.experiments.baselines import baseline, usual
from tfcompile.experiments.tasks import Episodes, Task
from tfcompile.format.weights import Array
from tfcompile.model.changes import has_hooks
from tfcompile.model.transformer import Transformer
from tfcompile.progress import progress

SQUARE, RATE = "mean square error", "error rate"
_CHUNK = 500


@dataclass(frozen=True)
class Score:
    """`kind` is baseline, compiled, edited or trained. `inside` is the share of episodes within the assumptions."""

    task: str
    n: int
    method: str
    kind: str
    measure: str
    value: float
    standard_error: float
    episodes: int
    inside: float | None = None
    hypotheses: tuple[str, ...] = ()  # that its certificate rests on, and that `inside` cannot count


def evaluate(
    task: Task,
    models: Mapping[str, Transformer] | None = None,
    baselines: Sequence[str] | None = None,
    count: int = 2000,
    seed: int = 0,
) -> list[Score]:
    """Without `baselines`, those that suit the task. A class is predicted as 1 above ½."""
    models, episodes = models or {}, task.episodes(count, seed)
    predictors = {name: baseline(name, task) for name in (usual(task) if baselines is None else baselines)}
    for name, model in models.items():
        sizes = model.assumptions.d, model.assumptions.n
        if not takes(model, task) or model.metadata.outputs[0].width != 1:
            raise InputError(
                f"{name} is for d = {sizes[0]} and n = {sizes[1]}, and {task} needs one number for d = {task.d} and "
                f"n = {task.n}"
            )
    chunks, scores = [episodes[start : start + _CHUNK] for start in range(0, count, _CHUNK)], list[Score]()
    with progress(f"evaluating {task}", len(models) * len(chunks) + len(predictors)) as advance:
        for name, model in models.items():
            kind, results = _kind(model), []
            certificate = model.certificate if kind == "compiled" else None
            for chunk in chunks:
                results.append(_run(model, chunk, checked=certificate is not None))
                advance(1)
            predictions, inside = map(np.concatenate, zip(*results, strict=True))
            own = _scores(task, name, kind, episodes, predictions, inside if certificate else None)
            scores += (replace(score, hypotheses=certificate.hypotheses if certificate else ()) for score in own)
        for name, predictor in predictors.items():
            scores += _scores(task, name, "baseline", episodes, predictor(episodes), None)
            advance(1)
    return scores


def takes(model: Transformer, task: Task) -> bool:
    """Whether the task has the model's features and rows. A decoder also takes fewer rows."""
    sizes = model.assumptions
    return (sizes.d, sizes.k) == (task.d, 1) and takes_rows(model, task.n)


def takes_rows(model: Transformer, rows: int) -> bool:
    return bool(rows == model.assumptions.n or (rows < model.assumptions.n and model.causal))


def lengths(model: Transformer, most: int = 40) -> list[int]:
    """The numbers of rows to score it at: n, or for a decoder up to `most` that are evenly spread from 1 to n."""
    n = model.assumptions.n
    return sorted({*np.linspace(1, n, min(n, most)).round().astype(int).tolist()}) if model.causal else [n]


def _kind(model: Transformer) -> str:
    if model.metadata.training is not None:
        return "trained"
    if has_hooks(model):
        return "edited"
    try:
        return "compiled" if model.checkpoint().is_unedited else "edited"
    except InputError:  # its weights no longer describe it
        return "edited"


def _run(model: Transformer, episodes: Episodes, checked: bool) -> tuple[Array, Array]:
    with torch.no_grad():
        predictions = model(*episodes.inputs).reshape(-1).cpu().double().numpy()
    return predictions, model.check(*episodes.inputs).holds[:, 0] if checked else np.ones(len(episodes), bool)


def _scores(
    task: Task, name: str, kind: str, episodes: Episodes, predictions: Array, inside: Array | None
) -> Iterator[Score]:
    with np.errstate(over="ignore", invalid="ignore"):
        wrong = ~np.isfinite(predictions) | ((predictions > 0.5) != (episodes.target > 0.5))
        squares = np.nan_to_num((predictions - episodes.target) ** 2, nan=np.inf, posinf=np.inf)
        for measure, chosen, losses in ((SQUARE, ~episodes.classify, squares), (RATE, episodes.classify, wrong)):
            if count := int(chosen.sum()):
                spread = float(losses[chosen].std(ddof=1)) if count > 1 else np.inf
                share = None if inside is None else float(inside[chosen].mean())
                mean, error = float(losses[chosen].mean()), np.inf if np.isnan(spread) else spread / count**0.5
                yield Score(str(task), task.n, name, kind, measure, mean, error, count, share)
