"""The comparisons of Bai et al., with compiled models in them."""

import json
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from tfcompile.audit.convergence import Convergence, of_loop
from tfcompile.audit.inputs import Example
from tfcompile.audit.verification import verify
from tfcompile.compiler.gaussian import for_program
from tfcompile.compiler.pipeline import compile
from tfcompile.errors import InputError
from tfcompile.experiments import figures, results
from tfcompile.experiments.baselines import usual
from tfcompile.experiments.evaluation import Score, evaluate, lengths, takes_rows
from tfcompile.experiments.tasks import Task, task
from tfcompile.format.files import write_whole
from tfcompile.format.targets import is_causal
from tfcompile.ir.circuit import Repeat
from tfcompile.language.programs import shipped
from tfcompile.model.transformer import Transformer

_ON_A_CURVE = 1000  # the most episodes at one length


@dataclass(frozen=True)
class _Entry:
    """A shipped program, compiled under the Gaussian assumptions."""

    name: str
    params: dict[str, Any] = field(default_factory=dict)
    eps: float = 1e-3
    optimize: bool = True
    target: str = "encoder"

    def compiled(self, on: Task) -> Transformer:
        program = shipped(self.name)
        assume = for_program(program, self.params, {"d": on.d, "n": on.n}, 1 if is_causal(self.target) else None)
        return compile(program, self.params, assume=assume, eps=self.eps, optimize=self.optimize, target=self.target)

    @property
    def label(self) -> str:
        return self.name + "".join(f":{value:.4g}" for value in self.params.values())


def _comparisons(d: int) -> dict[str, list[tuple[list[Task], list[_Entry], list[str] | None]]]:
    """For each figure: the tasks that one set of models runs, and their baselines. n scales with d."""

    def sized(text: str, least: int = 5) -> Task:
        return task(text, d, max(task(text).n * d // 20, least))

    linear, signs, sparse = sized("linear"), sized("classification"), sized("sparse", least=1)
    noisy, penalty = [sized("noisy:0.1"), sized("noisy:0.5")], {"lam": 1 / signs.n}
    ridges = [usual(each)[1] for each in noisy]
    tuned = [([t], [_Entry("ridge", {"lam": round(d * t.sigmas[0] ** 2 / t.n, 9)})], None) for t in noisy]
    mixtures = [_Entry("mixed_noise", eps=1e-2), _Entry("bayes_mixture", eps=1e-2)]
    return {
        "base_tasks": [
            ([linear], [_Entry("least_squares")], None),
            *tuned,
            ([sparse], [_Entry("lasso", {"lam": 0.01}, eps=2e-3)], None),
            ([signs], [_Entry("logistic", penalty, eps=1e-2)], None),
        ],
        "noise_levels": [(noisy, mixtures, [*ridges, "holdout", "cv", "bayes:0.1,0.25,0.5,1"])],
        "two_tasks": [([sized("mixed_tasks")], [_Entry("adaptive", penalty, eps=1e-2)], None)],
    }


def _by_length(
    trained: Sequence[tuple[str, Transformer]], device: torch.device, d: int, count: int, seed: int
) -> list[Score]:
    """Error against the number of examples: one decoder for each task, at lengths up to 2·d."""
    scores = []
    for name, lam in (("linear", 0.001), ("noisy:0.5", 0.25)):
        on, entry = task(name, d, 2 * d), _Entry("ridge", {"lam": lam}, 1e-2, target="decoder")
        compiled = entry.compiled(on).to(device)
        baselines = ["least_squares", "averaging", *["bayes:0.5"] * (name != "linear")]
        for rows in sorted({*lengths(compiled, 14), d}):
            models = {entry.label: compiled} | _joining(trained, rows, device, {entry.label})
            scores += evaluate(on.with_rows(rows), models, baselines, count, seed)
    return scores


def _joining(
    trained: Sequence[tuple[str, Transformer]], rows: int, device: torch.device, taken: Container[str]
) -> dict[str, Transformer]:
    return {name + " (given)" * (name in taken): model.to(device) for name, model in trained if takes_rows(model, rows)}


def _depths(d: int, count: int, seed: int) -> dict[str, Convergence]:
    entries = {
        "logistic, 200 steps without a penalty": ("classification", _Entry("logistic", {"lam": 0, "steps": 200}, 1e-2)),
        "ridge, towards its minimizer": ("linear", _Entry("ridge", {"lam": 0.1}, 1e-6, optimize=False)),
    }
    found = {}
    for title, (name, entry) in entries.items():
        model = entry.compiled(on := task(name, d, 2 * d))
        episodes = on.episodes(min(count, 200), seed)
        inside, audit = episodes[model.check(*episodes.inputs).holds[:, 0]], verify(model)
        (loop,) = (item for item in audit.circuit.body if isinstance(item, Repeat))
        found[title] = of_loop(audit, model.engine(), loop, Example(*inside.inputs))
    return found


def reproduce(
    folder: Path,
    trained: Sequence[tuple[str, Transformer]],
    device: torch.device,
    d: int = 20,
    count: int = 4000,
    seed: int = 0,
    tell: Callable[[str], None] = lambda text: None,
) -> list[Score]:
    """Writes five figures, results.md and results.json. Each given model joins the tasks whose d and n it takes."""
    comparisons, by_figure = _comparisons(d), dict[str, list[Score]]()
    sizes = {(on.d, on.n) for parts in comparisons.values() for tasks, _, _ in parts for on in tasks}
    for name, model in trained:
        if (own := (model.assumptions.d, model.assumptions.n)) not in sizes and not (model.causal and own[0] == d):
            raise InputError(f"{name} is for (d, n) = {own}, and the tasks have {', '.join(map(str, sorted(sizes)))}")
    task("linear", d).episodes(count if count < 1 else 1, seed)  # refuses bad numbers before the long work
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    for figure, parts in comparisons.items():
        for tasks, entries, baselines in parts:
            tell(f"{', '.join(entry.name for entry in entries)} on {', '.join(map(str, tasks))}")
            models = {entry.label: entry.compiled(tasks[0]).to(device) for entry in entries}
            for on in tasks:
                joining = _joining(trained, on.n, device, models)
                by_figure.setdefault(figure, []).extend(evaluate(on, models | joining, baselines, count, seed))
        figures.save(figures.of_scores(by_figure[figure]), folder / f"{figure}.png")
    tell("error against the number of examples")
    by_figure["examples"] = _by_length(trained, device, d, min(count, _ON_A_CURVE), seed)
    figures.save(figures.of_scores(by_figure["examples"]), folder / "examples.png")
    tell("error against depth")
    figures.save(figures.of_depths(depths := _depths(d, count, seed)), folder / "depth.png")
    tables = (f"## {figure.replace('_', ' ')}\n\n{results.markdown(scores)}" for figure, scores in by_figure.items())
    write_whole(folder / "results.md", "\n".join(tables).encode())
    data = {figure: results.records(scores) for figure, scores in by_figure.items()}
    curves = {"depth": {title: vars(loop) for title, loop in depths.items()}}
    write_whole(folder / "results.json", json.dumps(data | curves, indent=2).encode())
    return [score for scores in by_figure.values() for score in scores]
