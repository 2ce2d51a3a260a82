"""Each claim as a sentence. The words are part of the bound, so they come from the graph and the derivation."""

from collections.abc import Iterator
from dataclasses import dataclass

from tfcompile.certificates import findings
from tfcompile.certificates.claims import meant
from tfcompile.certificates.minimized import minimized
from tfcompile.ir import graph as g
from tfcompile.ir.choices import Choice, Test
from tfcompile.ir.premises import fewest_rows
from tfcompile.ir.printer import curve_text, exactly, number
from tfcompile.ir.solvers import BOUND, StandIn
from tfcompile.kernel.analysis.affine import solution
from tfcompile.kernel.analysis.descent import match
from tfcompile.kernel.analysis.proximal import proximal_map
from tfcompile.kernel.conclusions import Analysis, Conclusion
from tfcompile.kernel.logic.arithmetic import rounded_up

_NAMED = 3  # objectives in one statement
_FINITE = " This holds wherever the outputs of that run are finite."
_AT_A_TOKEN = (
    " The program runs on the prefix alone, and the model is read at the prefix's last token. Shorter prefixes need not"
    " meet the assumptions, but the queries at their tokens must be within x_norm too. Any later tokens must be"
    " within x_norm and y_abs."
)
_UNLIMITED = " Nothing limits that bound in advance."


@dataclass(frozen=True)
class Statement:
    opening: str
    target: str  # what the output is near
    picks: str
    notes: str

    def __str__(self) -> str:
        return f"{self.opening}{self.target}.{self.picks}{self.notes}"


def statement(found: Conclusion, analysis: Analysis, standardize: bool, most: int = _NAMED) -> Statement:
    """It names at most `most` objectives."""
    opening = "On all data that meets the assumptions" + " once its features are standardized" * standardize + ","
    if causal := analysis.setting.target.causal:
        opening = _on_prefixes(analysis, standardize)
    value, picks = f"{rounded_up(float(found.bound), 3):g}", _picks(found, analysis)
    notes = "".join(_resting(analysis, loop) for loop in findings.hypotheses(analysis) if loop not in found.nodes)
    limits = (node.target.loop for node in found.nodes if isinstance(node, StandIn) and not solution(node.target))
    notes += "".join(
        f" The fixed point of {analysis.setting.printer.name(loop)} is its limit from its start." for loop in limits
    )
    notes += _FINITE * any(each.by_residual for each in analysis.conclusions)  # a solver's NaN reaches every output
    notes += _AT_A_TOKEN * causal
    if found.by_residual:
        if found.output.name == BOUND:
            return Statement(
                opening,
                f" the model's {BOUND} covers the error of each output that reads a checked value",
                "",
                notes + _UNLIMITED,
            )
        opening += f" the model's {found.output.name} is no further than the model's own output “{BOUND}” from "
        return Statement(opening, _target(found, analysis, most), picks, notes + _UNLIMITED)
    if not found.on_objective:
        opening += f" the model's {found.output.name} is within {value} of "
        return Statement(opening, _target(found, analysis, most), picks, notes)
    opening += (
        f" the objective at the weights that the model finds is within {value} of its minimum over weights of "
        f"norm up to w_norm, where {'; '.join(steps_on_objectives(found, analysis))}. "
        f"The model's {found.output.name} is within "
        f"{rounded_up(float(found.distance), 3):g} of its exact value at those weights; "
    )
    return Statement(opening, "nothing bounds its distance from a minimizer's", picks, _gaps(found, analysis) + notes)


def _on_prefixes(analysis: Analysis, standardize: bool) -> str:
    least, most = fewest_rows(analysis.setting.graph), analysis.setting.graph.n
    longest = "n" if analysis.setting.symbolic else most
    scaled = " once it is standardized by its own rows" * standardize
    return f"On every prefix of {least} to {longest} rows that meets the assumptions{scaled},"


def _target(found: Conclusion, analysis: Analysis, most: int) -> str:
    name, fixed = analysis.setting.printer.name, [result for result in meant(found.output.form) if result.loop.endless]
    counted = dict.fromkeys(name(result.loop) for result in meant(found.output.form) if not result.loop.endless)
    loops = dict.fromkeys(name(result.loop) for result in fixed)
    if not fixed:
        return "the program's exact result"
    if counted:
        return (
            f"the program's exact result, which takes the stated number of steps in {', '.join(counted)}, and the "
            f"fixed point of {', '.join(loops)}"
        )
    named = [(result, text) for result in fixed if most and (text := minimized(result, analysis.ranges))]
    if len(fixed) == 1:
        minimizer = "".join(f": the minimizer of {text}" for _, text in named)
        return f"its value at the exact fixed point of the program's step{minimizer}"
    parts = [
        f"for {name(result.loop if len(result.loop.states) == 1 else result)}, the minimizer of {text}"
        for result, text in named[:most]
    ]
    parts += ["the audit lists the rest"] * (0 < len(parts) < len(fixed))
    whose = "each loop" if len(loops) > 1 else "the program's step"
    return f"its value at the exact fixed point of {whose}" + f": {'; '.join(parts)}" * bool(parts)


def steps_on_objectives(found: Conclusion, analysis: Analysis) -> Iterator[str]:
    """Defines each objective whose gap is bounded, by the step that descends on it."""
    printer = analysis.setting.printer
    for outcome in (findings.gaps(analysis)[node] for node in found.nodes if node in findings.gaps(analysis)):
        loop = outcome.loop.aim.target.loop if outcome.loop.aim else outcome.loop
        descent = match(loop, loop.phases[0])
        proximal = descent and proximal_map(descent)
        assert descent and proximal and outcome.curvature  # premises of the rule
        eta = outcome.curvature.eta.constant
        size = number(analysis.setting.derivation.given.get(eta, eta) if loop.rate is None else loop.rate)
        text = f"a step of {printer.name(loop)} is a gradient step of size {size} on that objective"
        moved = "" if proximal[0] == 0 else f" + {number(proximal[0])}"
        t = "τ" if any(symbol.name == "t" for symbol in analysis.setting.sample) else "t"
        mapped = f", with the proximal map {t} ↦ {curve_text(proximal[1], variable=t)}{moved}"
        mapped += "; a constraint counts as met up to rounding"
        mapped += " and the distance of silu from a ReLU" * analysis.setting.target.llama
        yield text + printer.where(loop.guards) + mapped * bool(descent.maps)


def _gaps(found: Conclusion, analysis: Analysis) -> str:
    loops = [node for node in found.nodes if isinstance(node, g.Loop) and node in findings.gaps(analysis)]
    name = analysis.setting.printer.name
    targets = (loop.aim.target if loop.aim else g.Result(loop, 0) for loop in loops[:_NAMED])
    named = ((result.loop, minimized(result, analysis.ranges, in_steps=True)) for result in targets)
    return "".join(f" The objective of {name(loop)} is {text}." for loop, text in named if text)


def _picks(found: Conclusion, analysis: Analysis) -> str:
    """What the choices, tests and hypotheses on the way to an output mean, outermost first."""
    sentences = []
    for node in reversed(found.nodes):
        name = analysis.setting.printer.name(node)
        if isinstance(node, Choice):
            kept = findings.margins(analysis)[node]
            margin = str(node.margin) if node.margin.free_symbols else f"{float(kept):.10g}"
            asked = margin if node.margin.free_symbols else f"{float(node.margin):.10g}"
            sentences.append(
                f" Here {name} stands for some convex blend of those of its {node.width} exact candidates whose exact "
                f"loss is within the margin {margin} of the least"
                + ", with the model's own weights in place of a minimizer" * found.on_objective
                + f"; rounding does not allow the {asked} that the program asks for" * (margin != asked)
                + "."
            )
        elif isinstance(node, Test):
            sentences.append(
                f" Here {name} takes its first branch at a value of 1 or more, and its second at 0 or less; on the "
                "ramp between, the result is a blend of both, and nothing is guaranteed."
            )
        elif node in findings.hypotheses(analysis):
            sentences.append(_resting(analysis, node))
    return "".join(sentences)


def _resting(analysis: Analysis, loop: g.Node) -> str:
    return f" This rests on the user's hypothesis, which nothing checks: {hypothesis(analysis, loop)}."


def hypothesis(analysis: Analysis, loop: g.Node) -> str:
    """In an analysis with symbols, the ball's radius has no number."""
    assert isinstance(loop, g.Loop) and loop.contraction is not None
    setting, factor = analysis.setting, loop.contraction
    radius = repr(findings.hypotheses(analysis)[loop]).removesuffix(".0")
    states = "in the ball that holds the iterates" if setting.symbolic else f"of norm up to {radius}"
    stated = str(factor) if factor.is_Symbol else exactly(factor)
    return f"a step of {setting.printer.name(loop)} stretches distances by at most {stated}, among states {states}"
