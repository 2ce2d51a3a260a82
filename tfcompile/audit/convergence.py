"""Measured error beside the bound, layer by layer."""

from dataclasses import dataclass

import numpy as np
import torch

from tfcompile.audit import inputs
from tfcompile.audit.distances import distance, gap, state_after
from tfcompile.audit.verification import Audit
from tfcompile.certificates import findings
from tfcompile.certificates.steps import reevaluate, round_bounds, step_counts, support
from tfcompile.ir import graph as g
from tfcompile.ir.choices import Choice
from tfcompile.ir.circuit import Repeat
from tfcompile.ir.interpreter import Interpreter
from tfcompile.kernel.logic.arithmetic import above, precise
from tfcompile.model.engines import AnyEngine, fast_engine

_POINTS, _LOOPS = 12, 4


@dataclass(frozen=True)
class Convergence:
    """Of one loop: after each of `layers`, the bound and the largest error on the sample."""

    name: str
    measures: str
    layers: list[int]
    bounds: list[float]
    errors: list[float]


def convergence(audit: Audit) -> tuple[list[Convergence], int]:
    """For a few loops; and the number of data sets, which are structured extremes."""
    domain = inputs.Domain(audit.checkpoint.metadata)
    recipes = [
        inputs.Recipe(0, spectrum, "flat", along, along) for spectrum in inputs.SPECTRA for along in inputs.DIRECTIONS
    ]
    recipes += [inputs.Recipe(0, spectrum, "flat", "binary", "random") for spectrum in inputs.SPECTRA] * domain.tested
    batch = domain.build(recipes)
    inside = domain.holds(batch)
    if not inside.any():
        return [], 0
    data = inputs.Example(*(part[inside] for part in batch))
    checkpoint, found = audit.checkpoint, []
    engine = fast_engine(checkpoint.weights, torch.device("cpu"), checkpoint.metadata.target, domain.assumed.d)
    for repeat in _shown(audit):
        if (taken := Interpreter(*data).taken(repeat.loop.guards)).any():
            found.append(of_loop(audit, engine, repeat, inputs.Example(*(part[taken] for part in data))))
    return found, len(data.X)


def _shown(audit: Audit) -> list[Repeat]:
    """The longest of the outermost loops. One that follows a choice has no single exact state."""
    loops = [item for item in audit.circuit.body if isinstance(item, Repeat)]
    loops = [item for item in loops if not any(isinstance(node, Choice) for node in g.walk(item.loop.operands))]
    loops = [item for item in loops if all(part.site in round_bounds(audit.analysis) for part in item.rounds)]
    return sorted(loops, key=lambda item: item.time - item.end)[:_LOOPS]


def of_loop(audit: Audit, engine: AnyEngine, repeat: Repeat, data: inputs.Example) -> Convergence:
    loop, interpreter = repeat.loop, Interpreter(*data)
    on_objective = loop in findings.gaps(audit.analysis)
    ends = np.cumsum([part.count for part in repeat.rounds])
    layers, bounds, errors = [], [], []
    for step in np.unique(np.linspace(1, ends[-1], _POINTS).round().astype(int)).tolist():
        index = int(np.searchsorted(ends, step))
        part, count = repeat.rounds[index], step - int(ends[index] - repeat.rounds[index].count)
        before = repeat.time // 2 + sum(r.count * r.layers for r in repeat.rounds[:index])
        layers.append((before + count * part.layers) * audit.checkpoint.metadata.target.stride)
        bounds.append(_bound_after(audit, part.site, count))
        states = state_after(engine, audit.circuit, repeat, layers[-1], data)
        if on_objective:
            errors.append(float(gap(interpreter, loop, states[0]).max()))
            continue
        if loop.aim is not None:
            aimed = interpreter.node(loop.aim.target)
            errors.append(float(distance(states[loop.aim.index], aimed, data.X.shape[1]).max()))
            continue
        phases = (*loop.phases[:index], g.Phase(count, loop.phases[index].updates))
        exact = interpreter.node(loop if loop.endless else loop.changed(phases=phases))
        errors.append(max(float(distance(*pair, data.X.shape[1]).max()) for pair in zip(states, exact, strict=True)))
    measures = (
        "objective gap"
        if on_objective
        else f"distance to the {'fixed point' if loop.endless or loop.aim else 'exact iterate'}"
    )
    return Convergence(audit.analysis.setting.printer.name(loop), measures, layers, bounds, errors)


@precise
def _bound_after(audit: Audit, site: str, count: int) -> float:
    """A loop's invariant holds for every shorter run too, so its derivation does with a smaller L."""
    analysis = audit.analysis
    counts, bounds = step_counts(analysis), round_bounds(analysis)[site]
    if site not in counts:
        return float(bounds[count - 1])
    (bound,) = bounds
    changed = reevaluate(support([bound]), analysis.setting.derivation, {counts[site].constant: count})
    return above(changed.get(bound, bound.value))
