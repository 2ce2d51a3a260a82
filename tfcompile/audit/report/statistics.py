"""What follows for a choice if the rows are independent draws. The worst-case bound assumes none of this."""

import math
from collections import defaultdict
from dataclasses import dataclass

from tfcompile.audit.verification import Audit
from tfcompile.certificates import findings
from tfcompile.ir import graph as g
from tfcompile.ir.choices import Blend, Choice
from tfcompile.ir.linear import Matrix
from tfcompile.ir.program import Graph
from tfcompile.kernel.analysis.affine import Forcing, solution
from tfcompile.kernel.logic.arithmetic import above, precise
from tfcompile.proofs import catalog, citations, supporting

APART = "These are about rows drawn independently from one distribution. They are no part of the worst-case bound."
_FAILURE = 0.05


@dataclass(frozen=True)
class Statement:
    """For an oracle inequality, `excess` is its last term at the probability `confidence`."""

    name: str
    status: str
    text: str
    source: str = ""
    excess: float | None = None
    confidence: float | None = None


@precise
def statements(audit: Audit) -> list[Statement]:
    found = []
    for choice in (node for node in audit.analysis.setting.graph.nodes if isinstance(node, Choice)):
        name = f"The oracle inequality for {audit.analysis.setting.printer.name(choice)}"
        if reason := _obstacle(audit, choice):
            found.append(Statement(name, "none", f"There is none, because {reason}."))
            continue
        found.append(_oracle(audit, name, choice, _lengths(audit, choice)))
        if audit.analysis.setting.target.causal:  # the paper's theorem is about one split of n rows
            continue
        if ridges := _ridges(audit.analysis.setting.graph, choice):
            found.append(_bayes(audit, choice, ridges))
    return found


def _means(choice: Choice) -> list[g.Node]:
    return [atom for loss in choice.losses for atom in loss.atoms if atom is not g.One()]


def _obstacle(audit: Audit, choice: Choice) -> str:
    if audit.checkpoint.metadata.standardize:
        return "standardizing lets the validation rows shape the fits"
    if choice.guards or any(not isinstance(mean, g.Mean) for mean in _means(choice)) or not _means(choice):
        return "its losses are not plain means over rows, outside every branch"
    for mean in _means(choice):
        assert isinstance(mean, g.Mean)
        for node in g.walk(mean.operands):
            if isinstance(node, Choice) or node in findings.gaps(audit.analysis):
                return "the program leaves it to the model what its candidates are"
            if (rows := getattr(node, "rows", None)) is not None and set(rows.indices) & set(mean.rows.indices):
                return "a candidate is fitted on rows that it is validated on"
    return ""


def _lengths(audit: Audit, choice: Choice) -> dict[g.Rows, float]:
    """For each set of validation rows, the length of an interval that holds one row's part in any one loss."""
    ranges, lengths = audit.analysis.ranges, defaultdict[g.Rows, float](float)
    for loss in choice.losses:
        own = defaultdict[g.Rows, float](float)
        for mean, c in loss:
            if isinstance(mean, g.Mean):
                span = ranges.of(mean.weight).span * ranges.of(mean.value).span
                length = above(span.high if mean.weight is mean.value else span.high - span.low)
                gain = float(ranges.setting.gain(c)) * (math.sqrt(mean.width) if isinstance(c, Matrix) else 1)
                own[mean.rows] += gain * length
        lengths |= {rows: max(length, lengths[rows]) for rows, length in own.items()}
    return lengths


def _oracle(audit: Audit, name: str, choice: Choice, lengths: dict[g.Rows, float]) -> Statement:
    events, margin = 2 * choice.width * len(lengths), float(findings.margins(audit.analysis)[choice])
    scale = _up(sum(length * math.sqrt(2 / rows.count) for rows, length in lengths.items()))
    excess = _up(scale * math.sqrt(math.log(events / _FAILURE)))
    parts = " + ".join(f"{_up(length):g}·√(2/{rows.count})" for rows, length in lengths.items())
    folds = " With several sets of validation rows, those are the fits that were validated, and no later refit."
    whole = f"This is about the whole context of {audit.analysis.setting.graph.n:,} rows, and about no shorter prefix. "
    text = whole * audit.analysis.setting.target.causal + (
        "A candidate's risk is what its loss would be on fresh rows, given the rows that it was fitted on."
        f"{folds * (len(lengths) > 1)} Let every row meet the assumptions on single rows. Then, except with a "
        "probability of δ or where the other assumptions fail, every candidate with a weight has a risk of at most the "
        f"least risk + {margin:.10g} + C·√(ln({events}/δ)), with C = {parts} ≤ {scale:g}. For δ = {_FAILURE:g} the "
        f"last term is {excess:g}. If the loss is convex in the prediction, the blend of the validated predictions has "
        "no more risk than that, and the model adds at most its bound times the loss's steepest slope."
    )
    source = f"{citations.HOEFFDING.name}; {citations.HOEFFDING.source}"
    return Statement(name, catalog.status(supporting.ORACLE), text, source, excess, 1 - _FAILURE)


def _up(value: float) -> float:
    """To three digits, with room for the floats that led to it."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 2) if value > 0 else 1.0
    return float(f"{math.ceil(value * (1 + 1e-9) / unit) * unit:.3g}")


def _ridges(graph: Graph, choice: Choice) -> list[tuple[float, int]]:
    """Each candidate's penalty and rows, if the prediction is the ridge on x with the least held-out square loss."""
    blend, (x, y) = graph.outputs[0].form, map(g.form, graph.inputs[:2])
    node = blend.atoms[0] if blend.terms else None
    if not isinstance(node, Blend) or blend is not g.form(node) or node.weights is not g.form(choice) or graph.k > 1:
        return []
    found, scales = [], set()
    for loss, candidate in zip(choice.losses, node.candidates, strict=True):
        mean, score = loss.atoms[0], _unclipped(candidate)
        if not (isinstance(mean, g.Mean) and len(loss.terms) == 1 and mean.weight is mean.value and score):
            return []
        result, scale = score.right.atoms[0], mean.weight.ratio(candidate - y)
        solved = solution(result) if isinstance(result, g.Result) and score.right is g.form(result) else None
        if solved is None or scale is None or (score.left, solved.fit[0]) != (x, x):
            return []
        if solved.sources != {Forcing(y, True): 1} or solved.fit[1].count + mean.rows.count != graph.n:
            return []
        scales.add((loss.coefficient(mean) * scale**2, mean.rows))
        found.append((float(solved.lam), solved.fit[1].count))
    return found if len(scales) == 1 and scales.pop()[0] > 0 and len(found) > 1 else []


def _unclipped(candidate: g.Form) -> g.Inner | None:
    node = candidate.atoms[0] if len(candidate.terms) == 1 and candidate.terms[0][1] == 1 else None
    if isinstance(node, g.Map) and node.curve.smooth == 0 and node.curve.slopes(1) == node.curve.slopes(-1) == [1, 0]:
        return _unclipped(node.argument)
    return node if isinstance(node, g.Inner) else None


def _bayes(audit: Audit, choice: Choice, ridges: list[tuple[float, int]]) -> Statement:
    graph, count = audit.analysis.setting.graph, choice.width
    name = f"The excess over the Bayes risk for {audit.analysis.setting.printer.name(choice)}"
    needs = "None is cited, because Theorem I.1 of Bai et al. needs"
    if 10 * graph.n < graph.d:
        return Statement(name, "none", f"{needs} n ≥ d/10, and here n = {graph.n} and d = {graph.d}.")
    if min(lam for lam, _ in ridges) <= 0:
        return Statement(name, "none", f"{needs} noise levels above 0, and one candidate has no positive penalty.")
    levels = ", ".join(f"{math.sqrt(lam * rows / graph.d):.3g}" for lam, rows in ridges)
    wanted, rate = graph.n ** (2 / 3) * math.log(count) ** (1 / 3), (math.log(count) / graph.n) ** (1 / 3)
    text = (
        f"Let x ~ N(0, I), w ~ N(0, I/d), and the noise have one of the standard deviations {levels}, for which these "
        "candidates are the Bayes ridge on their rows. The paper chooses among such ridges with a small enough margin, "
        "and clips the result. It needs n ≥ d/10, which holds here. It validates on about n^(2/3)·(ln K)^(1/3) = "
        f"{wanted:.0f} rows, where this model has {graph.n - ridges[0][1]}. Its risk then exceeds the Bayes risk by a "
        f"term of order (ln K / n)^(1/3), which is {rate:.3g} at K = {count} and n = {graph.n}. The constant is not "
        "explicit, so that is a rate and no bound on this model's risk."
    )
    return Statement(name, "cited", text, citations.MIXED_NOISE.source)
