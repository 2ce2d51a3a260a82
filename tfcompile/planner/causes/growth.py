"""Why the bound on a loop's error grows from step to step."""

import math
from collections.abc import Iterable, Sequence

from tfcompile.certificates.steps import curvature_range
from tfcompile.ir import graph as g
from tfcompile.ir.linear import Matrix
from tfcompile.ir.program import Graph
from tfcompile.kernel.analysis.affine import affine
from tfcompile.kernel.analysis.descent import Curvature, match
from tfcompile.kernel.analysis.dissipation import Sectors
from tfcompile.kernel.analysis.feedback import feedback
from tfcompile.kernel.analysis.kernel_steps import kernel_steps
from tfcompile.kernel.analysis.squarings import squaring
from tfcompile.kernel.rules.kernel import KERNEL
from tfcompile.kernel.rules.powers import POWERS
from tfcompile.kernel.rules.rule import Outcome
from tfcompile.kernel.rules.spectral import SPECTRAL
from tfcompile.kernel.rules.squaring import SQUARING
from tfcompile.kernel.rules.step_by_step import STEP_BY_STEP
from tfcompile.planner.causes import kernels
from tfcompile.planner.causes.obstacles import Obstacle

_MUCH = 1e3  # a loop that magnifies errors by less is not blamed for a large bound
_TWO = 2 - 2**-49


def magnifying(loops: Iterable[Outcome], graph: Graph, much: float = _MUCH) -> Obstacle | None:
    """The first loop whose steps together may magnify an error by more than `much`."""
    by_loop: dict[g.Loop, dict[str, Outcome]] = {}
    for found in loops:
        by_loop.setdefault(found.loop, {})[found.site] = found
    causes = (_of_rounds(list(rounds.values()), graph, much) for rounds in by_loop.values())
    return next(filter(None, causes), None)


def _of_rounds(rounds: Sequence[Outcome], graph: Graph, much: float) -> Obstacle | None:
    found, source = rounds[0], graph.sources.get(rounds[0].loop)
    if found.rule is SPECTRAL and found.growth > 1e4:
        cause = f"for some eigenvalue in the spectrum, the steps magnify an error by {found.growth:.3g}"
        return Obstacle(cause, "lower the step sizes" + ", or reorder them" * (len(found.loop.phases) > 1), source)
    if found.rule in (SQUARING, POWERS) and found.growth > 1:
        cause = f"the first matrix, I − eta·Σ, may have a norm of {found.growth:.4g}, above 1"
        return Obstacle(cause, "lower eta", source)
    factors = [(float(part.factor), part) for part in rounds if part.factor is not None and not part.factor.value <= 1]
    counts = (phase.count or math.inf for phase in found.loop.phases)
    counts = (found.loop.steps for _ in rounds) if found.rule is KERNEL else counts  # it has one outcome for all rounds
    logs = (math.log(float(part.factor or 1) or 1e-300) * count for part, count in zip(rounds, counts, strict=False))
    if factors and (much <= 1 or found.loop.endless or sum(logs) > math.log(much)):
        return stretching(max(factors, key=lambda pair: pair[0])[1], graph)
    stepped = (bounds for part in rounds if part.rule is STEP_BY_STEP for bounds in part.progress.values())
    errors = [error for bounds in stepped for error in map(float, bounds) if error > 0]
    if errors and errors[-1] > max(much, _MUCH) * errors[0]:
        growth = f"the bound on the error grows {errors[-1] / errors[0]:.2g}-fold over {found.loop.steps} steps"
        return without_rule(found.loop, growth, graph)
    return None


def stretching(found: Outcome, graph: Graph) -> Obstacle:
    """For a round whose steps are not shown to shrink distances."""
    loop = found.loop
    if found.rule is KERNEL:
        return kernels.stretching(found, graph)
    if found.curvature is not None:
        return Obstacle(*_of_descent(loop, found.curvature), graph.sources.get(loop))
    if found.hypothesis is not None:
        cause = f"the stated contraction, {float(found.factor or 1):.4g}, is not below 1"
        return Obstacle(cause, f"state a smaller one if you can prove it, or {_shorten(loop)}", graph.sources.get(loop))
    factor = f"the step may stretch distances by {float(found.factor or 1):.4g}"
    return without_rule(loop, factor, graph)


def without_rule(loop: g.Loop, effect: str, graph: Graph) -> Obstacle:
    """For a loop that is bounded one operation at a time. `effect` is what that has come to."""
    if is_ruled(loop):  # then its form is not at fault
        return Obstacle(effect, f"scale the step down, or {_shorten(loop)}", graph.sources.get(loop))
    reason, linear = why_no_rule(loop)
    # Nobody can prove a contraction for most nonlinear steps, but nothing else keeps a fixed point as the meaning.
    provable = loop.contraction is None and (linear or loop.endless)
    return Obstacle(
        f"the step has no form that a loop rule knows, since {reason}; bounded one operation at a time, {effect}",
        _shorten(loop) + ", or state contraction=... if you can prove one" * provable,
        graph.sources.get(loop),
    )


def without_witness(loop: g.Loop, sectors: Sectors) -> tuple[str, str]:
    """For a loop of the Lyapunov rules' form, for which the search has found no function."""
    slopes = "; ".join(dict.fromkeys(f"from {low:.3g} to {high:.3g}" for low, high in sectors))
    goal = "converge" if loop.endless or loop.aim else "keep errors from growing"
    cause = (
        f"no quadratic Lyapunov function was found to show that these steps {goal}, for all gradients and maps with "
        f"the slopes that the assumptions allow ({slopes}); on some such data they may cycle or diverge"
    )
    return cause, f"lower the step size or the momentum, add an l2 penalty, or {_shorten(loop)}"


def is_ruled(loop: g.Loop) -> bool:
    """Whether the loop has the form of some rule that does better than one operation at a time."""
    descends = all(match(loop, phase) is not None for phase in loop.phases)
    forms = affine, squaring, kernel_steps, feedback
    return descends or loop.aim is not None or any(form(loop) is not None for form in forms)


def why_no_rule(loop: g.Loop) -> tuple[str, bool]:
    """The reason, and whether the step is linear in its states."""
    nodes = g.varying([form for phase in loop.phases for form in phase.updates], loop.level)
    if any(isinstance(node, g.Loop) for node in nodes):
        return "it has a loop inside it", False
    products = (node for node in nodes if isinstance(node, g.Product | g.Inner | g.Pairing | g.Mean | g.Attend))
    if any(all(loop.level in g.free(form) for form in node.operands) for node in products):
        return "it multiplies two values that both change from step to step", False
    if any(isinstance(node, g.Map) for node in nodes):
        return "it is not linear in its states around gradients of losses and functions of each coordinate", False
    if kernels.lacks_kernel(nodes):
        return "its attention's weights are not built as a positive semidefinite kernel", True
    forms = [form for part in (*nodes, loop) for form in part.operands]
    if any(isinstance(c, Matrix) and loop.level in atom.free for form in forms for atom, c in form):
        return "it applies an index or constant matrices, and they are not all made of one symmetric matrix", True
    return "its linear map is no polynomial in one matrix mean(z·zᵀ)", True


def _shorten(loop: g.Loop) -> str:
    return "give a small number of steps" if loop.endless else "take fewer steps"


def only_slow(curvature: Curvature) -> bool:
    """Whether the step does contract, by less than a float can tell from 1."""
    least, most = curvature_range(curvature)
    return least > 0 and float(curvature.eta) * most < _TWO


def _of_descent(loop: g.Loop, curvature: Curvature) -> tuple[str, str]:
    eta, (least, most) = float(curvature.eta), curvature_range(curvature)
    if only_slow(curvature):
        return (
            f"the objective's curvature ranges from {least:.4g} to {most:.4g}, so no number of steps is enough",
            "narrow the assumptions or rescale the data, or raise the penalty",
        )
    if least < 0 and most <= 0:
        return f"the steps climb: the objective's curvature is at most {most:.4g}", "check the sign of the step"
    if least < 0 and (loop.endless or -least >= most - 2 / eta):  # then a shorter step is not what it lacks
        cause = f"the objective may not be convex: its curvature may be as low as {least:.4g}"
        enough = f" above {-least:.4g}" * (loop.rate is not None)  # else the objective's unit is our own guess
        return cause, f"add an l2 penalty{enough}, or {_shorten(loop)}"
    if eta * most >= _TWO:
        relation = "exceeds" if eta * most > 2 else "reaches"
        return (
            f"the step size {eta:.6g} {relation} 2/beta = {2 / most:.4g}, where beta = {most:.4g} bounds the "
            "objective's curvature, so descent may diverge",
            "lower the step size" if loop.rate is None else "lower eta, or leave it out",
        )
    return (
        f"the objective is not strongly convex (its curvature lies between {least:.4g} and {most:.4g}), so it may have "
        "no minimizer, or many",
        "add a penalty (lam > 0), or give a number of steps",
    )
