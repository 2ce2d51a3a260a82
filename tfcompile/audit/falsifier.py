"""Searches inside the assumptions for the input with the largest error over bound."""

import io
import itertools
import os
from dataclasses import dataclass
from typing import Any

import hypothesis
import numpy as np

from tfcompile.audit import inputs, strategies
from tfcompile.audit.distances import claim_errors
from tfcompile.audit.inputs import Domain, Example, Recipe
from tfcompile.errors import InputError
from tfcompile.format.arguments import whole
from tfcompile.format.files import write_whole
from tfcompile.format.weights import Array
from tfcompile.ir.solvers import BOUND
from tfcompile.model.transformer import Transformer, require_model
from tfcompile.progress import progress, tick

_DIRECTIONS = 12  # of each of X, y and the query, along which a gradient is measured


@dataclass(frozen=True)
class Finding:
    """The worst input found. A ratio above 1 breaks the certificate; one below proves nothing."""

    output: str
    error: float
    bound: float
    example: Example
    method: str
    tried: int
    hypotheses: tuple[str, ...] = ()  # the user's, on which the bound rests

    @property
    def ratio(self) -> float:
        return self.error / self.bound if self.bound else float("inf") if self.error else 0.0

    def save(self, path: str | os.PathLike[str]) -> None:
        """As an .npz with X, y and X_query."""
        content = io.BytesIO()
        np.savez(content, X=self.example.X, y=self.example.y, X_query=self.example.X_query)
        write_whole(path, content.getvalue())


@np.errstate(all="ignore")
def falsify(model: Transformer, examples: int = 40, steps: int = 10, seed: int = 0) -> Finding:
    """Tries extremes and noisy linear data, `examples` from Hypothesis, then `steps` of ascent from the worst.

    It tests the bound that the checkpoint states, even if the weights were edited since. It reports on the prediction,
    unless another output breaks its bound.
    """
    require_model("falsify", model)
    examples, steps, seed = whole("examples", examples, 0), whole("steps", steps, 0), whole("seed", seed, 0)
    if max(examples, steps, seed) >= 2**128:
        raise InputError("examples, steps and seed must be below 2^128")
    search = _Search(model)
    with progress("searching"):
        search.domains = [domain for domain in search.domains if search.extremes(domain, seed)] or search.domains
        search.explore(examples, seed)
        search.ascend(steps, np.random.default_rng(seed))
    if search.worst is None:
        raise InputError(
            "found no data that meets the assumptions",
            "the search shapes x, and the fitted features may be far from it",
        )
    return search.finding()


class _Search:
    def __init__(self, model: Transformer) -> None:
        if model.metadata.certificate is None:
            raise InputError("the model has no certificate, so there is no bound to test")
        self.model, self.domains = model, inputs.domains(model.metadata)
        self.bounds = {claim.output: claim.bound for claim in model.metadata.certificate.claims}
        if list(self.bounds) != [output.name for output in self.domains[0].graph.outputs]:
            raise InputError("the certificate speaks of other outputs than the model has")
        self.worst: tuple[float, Example, str] | None = None
        self.tried, self.hypotheses = 0, model.metadata.certificate.hypotheses

    def limits(self, batch: Example) -> dict[str, Any]:
        """Each output's bound at the first query. A model that computes its own is held to that, where it is finite."""
        if all(map(np.isfinite, self.bounds.values())):
            return self.bounds
        own = self.model.run(*batch)[BOUND][..., 0].detach().cpu().double().numpy()
        return {name: bound if np.isfinite(bound) else own for name, bound in self.bounds.items() if name != BOUND}

    def ratios(self, batch: Example, digits: int | None = None) -> Array:
        errors = claim_errors(self.model, *batch, digits=digits)
        each = np.array([errors[name][:, 0] / np.maximum(bound, 1e-300) for name, bound in self.limits(batch).items()])
        each = np.nan_to_num(each, nan=np.inf, posinf=np.inf)
        return np.asarray(np.where(each.max(axis=0) > 1, each.max(axis=0), each[0]))

    def offer(self, batch: Example, method: str) -> float:
        """Keeps the worst of those that are inside, and returns its ratio."""
        tick()
        inside = self.model.check(*batch).holds.all(axis=1)
        for bound in self.limits(batch).values():
            inside &= np.isfinite(bound)
        if not inside.any():
            return 0.0
        batch = Example(*(part[inside] for part in batch))
        ratios = self.ratios(batch)
        # A reference that overflows must not pass for the worst input, and so hide a real one.
        while np.isinf(ratios[first := int(ratios.argmax())]):
            ratios[first] = self.ratios(Example(*(part[first : first + 1] for part in batch)), digits=30)[0]
            if ratios[first] > 1:
                break
        self.tried += len(ratios)
        if self.worst is None or ratios.max() > self.worst[0]:
            self.worst = float(ratios.max()), Example(*(part[ratios.argmax()] for part in batch)), method
        return float(ratios.max())

    def extremes(self, domain: Domain, seed: int) -> bool:
        """Whether any was inside."""
        before = self.tried
        aligned = [(kind, kind if kind in inputs.DIRECTIONS else "random") for kind in inputs.LABELS]
        kinds = itertools.product(inputs.SPECTRA, inputs.ROWS, aligned)
        recipes = [
            Recipe(seed + i, spectrum, rows, *directions) for i, (spectrum, rows, directions) in enumerate(kinds)
        ]
        self.offer(domain.build(recipes), "structured extremes")
        # Extreme labels saturate a program's functions, where their tables are exact.
        sizes = np.geomspace(0.02, 1, 24)
        mild = [Recipe(seed + i, "between", "gaussian", "noisy", "random", size) for i, size in enumerate(sizes)]
        self.offer(domain.build(mild), "noisy linear data")
        return self.tried > before

    def explore(self, count: int, seed: int) -> None:
        """Each of Hypothesis's examples is a few recipes, because a batch runs as fast as one."""
        phases = hypothesis.Phase.generate, hypothesis.Phase.target

        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=max(count // 4, 1),
            phases=phases,
            database=None,
            deadline=None,
            backend="hypothesis",
            verbosity=hypothesis.Verbosity.quiet,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(
            hypothesis.strategies.lists(strategies.recipes(), min_size=4, max_size=4),
            hypothesis.strategies.sampled_from(self.domains),
        )
        def run(recipes: list[Recipe], domain: Domain) -> None:
            hypothesis.target(min(self.offer(domain.build(recipes), "Hypothesis"), 1e300))

        if count:
            run()

    def ascend(self, steps: int, random: np.random.Generator) -> None:
        """The reference is no torch function, so the gradient comes from differences along random directions."""
        if self.worst is None:
            return
        domain = Domain(self.model.metadata, len(self.worst[1].X))
        assumed = domain.assumed
        scales = assumed.x_norm * 0.3, (domain.high - domain.low) * np.sqrt(assumed.n) / 2, assumed.x_norm
        for _ in range(steps):
            ratio, point, _ = self.worst
            if not np.isfinite(ratio):
                break
            axes = [
                np.linalg.qr(random.standard_normal((part.size, min(part.size, _DIRECTIONS))))[0].T for part in point
            ]
            probes = [
                Example(
                    *(
                        part + 1e-3 * scales[k] * axis.reshape(part.shape) if k == index else part
                        for k, part in enumerate(point)
                    )
                )
                for index, directions in enumerate(axes)
                for axis in directions
            ]
            changes = np.nan_to_num(self.ratios(inputs.stacked(probes)) - ratio, posinf=0)
            slopes = np.split(changes, np.cumsum([len(directions) for directions in axes])[:-1])
            moves = [
                scale * (slope @ directions).reshape(part.shape) / max(np.linalg.norm(slope), 1e-300)
                for part, scale, slope, directions in zip(point, scales, slopes, axes, strict=True)
            ]
            candidates = [
                Example(*(part + size * chosen * move for part, chosen, move in zip(point, mask, moves, strict=True)))
                for size in (1, 0.2, 0.03)
                for mask in ((0, 0, 1), (0, 1, 0), (1, 0, 0), (1, 1, 1))
            ]
            self.offer(domain.repaired(inputs.stacked(candidates)), "gradient ascent")

    def finding(self) -> Finding:
        assert self.worst is not None
        ratio, example, method = self.worst
        # An alarm is confirmed against a reference with more digits than the model has.
        errors = claim_errors(self.model, *example, digits=30 if ratio > 1 else None)
        found = [
            Finding(
                name,
                float(np.nan_to_num(errors[name][0], nan=np.inf, posinf=np.inf)),
                float(bound),
                example,
                method,
                self.tried,
                self.hypotheses,
            )
            for name, bound in self.limits(example).items()
        ]
        worst = max(found, key=lambda finding: finding.ratio)
        return worst if worst.ratio > 1 else found[0]
