"""A model's sizes beside those of Bai et al.'s construction for the same loop, where they have one."""

import math
from typing import Any, NamedTuple

import sympy

from tfcompile.audit.verification import Audit
from tfcompile.certificates import findings
from tfcompile.certificates.penalties import penalty
from tfcompile.ir import graph as g
from tfcompile.ir.circuit import Repeat
from tfcompile.ir.linear import Matrix
from tfcompile.ir.program import Graph
from tfcompile.kernel.analysis.affine import Forcing, solution
from tfcompile.kernel.analysis.descent import Descent, match
from tfcompile.kernel.analysis.ranges import ball
from tfcompile.kernel.analysis.slopes import Slope
from tfcompile.kernel.logic.arithmetic import precise


class _Construction(NamedTuple):
    """The paper's result in words, and its sizes by the names of ours."""

    text: str
    sizes: dict[str, str]


def comparison(audit: Audit) -> dict[str, Any]:
    weights = audit.checkpoint.weights
    ours = {
        "layers": len(weights.schedule),
        "heads": weights.heads,
        "neurons": weights.neurons,
        "width": weights.width,
        "weight_norm": weights.norm(),
    }
    theorem, theirs = _theorem(audit)
    rows = [
        [name.replace("_", " "), f"{v:,}" if isinstance(v, int) else f"{v:.4g}", theirs.get(name, "")]
        for name, v in ours.items()
    ]
    return ours | {"theorem": theorem, "rows": rows}


def _none(reason: str) -> _Construction:
    return _Construction(f"The paper's sizes are not shown, because {reason}.", {})


@precise
def _theorem(audit: Audit) -> _Construction:
    graph = audit.analysis.setting.graph
    if audit.analysis.setting.target.causal:
        return _none("its theorems are about encoders")
    repeats = [item for item in audit.circuit.body if isinstance(item, Repeat)]
    single = len(graph.loops) == 1 == len(repeats) and len(repeats[0].rounds) == 1
    if not single or not (descent := match(repeats[0].loop, repeats[0].loop.phases[0])):
        return _Construction("The paper's sizes are shown only for a program that is one descent loop.", {})
    if not _is_plain_risk(graph, descent):
        return _none("its theorems are about a loss of ⟨w, x⟩ and y alone, averaged over all rows")
    return _ridge(audit, descent.loop) or _descent(audit, descent, repeats[0])


def _is_plain_risk(graph: Graph, descent: Descent) -> bool:
    x, (state,) = g.form(graph.inputs[0]), descent.loop.states

    def of_score_and_label(node: g.Node) -> bool:
        if isinstance(node, g.Inner) and node.left.ratio(x) is not None:
            return node.right.ratio(g.form(state)) is not None
        local = isinstance(node, g.Map | g.Product | g.Inner | g.Label | g.One)
        return local and all(map(of_score_and_label, node.children))

    return graph.k == 1 and all(
        isinstance(mean, g.Mean)
        and not isinstance(c, Matrix)
        and (mean.value, mean.rows.count, mean.weight.width) == (x, graph.n, 1)
        and all(map(of_score_and_label, mean.weight.atoms))
        for mean, c in descent.argument.only(lambda atom: atom is not state)
    )


def _ridge(audit: Audit, loop: g.Loop) -> _Construction | None:
    """Theorem 4, if the prediction is ridge's and the bound is small enough for it."""
    graph, assumed = audit.analysis.setting.graph, audit.checkpoint.metadata.assumptions
    (x, y), result = map(g.form, graph.inputs[:2]), g.Result(loop, 0)
    solved, eps = solution(result), audit.evidence.claims[0].value
    if solved is None or solved.sources != {Forcing(y, True): 1} or assumed.w_norm is None:
        return None
    least, most = (float(end) + float(solved.lam) for end in audit.analysis.ranges.spectrum(*solved.fit))
    reach = 2 * assumed.w_norm * assumed.x_norm  # the paper's B_w is twice ours
    predicts = graph.outputs[0].form is g.form(g.Inner(x, g.form(result)))
    if not (predicts and float(solved.lam) >= 0 and least > 0 and 0 < eps < reach / 2):
        return None
    sizes = {
        "layers": f"{math.ceil(2 * most / least * math.log(reach / (2 * eps))) + 1:,}",
        "heads": "3",
        "neurons": "0",
        "weight_norm": f"≤ {4 * max(reach, assumed.y_abs, 1) + 8 / most:.4g}",
    }
    return _Construction("Theorem 4 of Bai et al., at this bound and without rounding.", sizes)


def _descent(audit: Audit, descent: Descent, repeat: Repeat) -> _Construction:
    """Theorem 13, or its form for an ℓ₂ penalty or a proximal map, unless the loop breaks one of their hypotheses."""
    loop, (part,), ranges = descent.loop, repeat.rounds, audit.analysis.ranges
    found, body = penalty(descent), ranges.inside(loop, [ball(ranges.derivation.zero)])
    if found is None or (descent.maps and not (found.scale * descent.state_factor).is_positive):
        return _none("its theorems need a convex penalty, and this step is not shown to have one")
    if not all(Slope(body, mean, loop.states[0]).rises(-sympy.sign(found.scale * c)) for c, mean in descent.gradients):
        return _none("its theorems need a convex loss, and this one is not shown to be convex")
    if loop.starts[0].terms or part.count < 2:
        return _none("its theorems start from 0 and take at least two steps")
    bend = findings.outcomes(audit.analysis)[part.site].curvature
    # P(a·w − η·g) is a proximal step of the size η/a, with a = 1 − η·λ. So λ counts twice there.
    if bend is None or float(bend.eta) * (float(bend.high) + float(bend.lam) * (1 + bool(descent.maps))) > 2:
        return _none("its theorems need a step size of at most 2 over the curvature, and this one may be larger")
    terms = (atom for mean in descent.argument.atoms if isinstance(mean, g.Mean) for atom in mean.weight.atoms)
    linear, more = all(_is_linear(atom) for atom in terms), ""
    if descent.maps:
        name, heads, neurons, norm = "Theorem C.1", "2" if linear else "M", "D′", "3 + R + 2ηC + C′"
        more = " The proximal map is an MLP with D′ neurons and the norm C′."
    elif descent.state_factor != 1:
        name, heads, neurons, norm = "Corollary C.1", "3" if linear else "M + 1", "0", "2 + R + (2C + λ)·η"
    else:
        name, heads, neurons, norm = "Theorem 13", "2" if linear else "M", "0", "2 + R + 2ηC"
    text = (
        f"{name} of Bai et al., for the same number of steps and then ⟨w, x⟩. It assumes a minimizer of norm at most "
        "B_w, and a curvature of at most 2/η up to the norm 2·B_w. R is the largest of 2·B_x·B_w, B_y and 1. The "
        f"loss's slope is a sum of M ReLUs with the total weight C, and M is Õ(1/ε²) for a smooth loss.{more}"
    )
    sizes = {"layers": f"{part.count + 1:,}", "heads": heads, "neurons": neurons, "weight_norm": f"≤ {norm}"}
    return _Construction(text, sizes)


def _is_linear(term: g.Node) -> bool:
    """Whether a term of the loss's slope is the score, the label or a constant."""
    if isinstance(term, g.Inner):
        return all(isinstance(child, g.Features | g.State) for child in term.children)
    return isinstance(term, g.Label | g.One)
