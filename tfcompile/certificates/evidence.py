"""Writes an analysis out as a certificate: its steps, and each claim with a readable formula."""

import math
from collections.abc import Iterator

import flint
import sympy

from tfcompile.certificates import findings
from tfcompile.certificates.claims import claim_of
from tfcompile.certificates.contributions import Split
from tfcompile.certificates.flows import Level
from tfcompile.certificates.steps import reevaluate, support, table_errors
from tfcompile.certificates.summary import Summary
from tfcompile.certificates.wording import hypothesis, statement
from tfcompile.format import certificate as stored
from tfcompile.format.checkpoint import Checkpoint
from tfcompile.ir.enclosure import symbol_names
from tfcompile.ir.formulas import to_tree
from tfcompile.kernel.checker import check
from tfcompile.kernel.conclusions import Analysis, Conclusion
from tfcompile.kernel.logic.arithmetic import above, precise, rounded_up
from tfcompile.kernel.logic.derivation import Bound

REVISION = 6  # rises with every change to the steps that a checkpoint gets


def certify(checkpoint: Checkpoint) -> stored.Evidence:
    """Runs the checker, and writes out what it has shown."""
    return evidence(check(checkpoint)[1], checkpoint.metadata.standardize)


@precise
def evidence(analysis: Analysis, standardize: bool) -> stored.Evidence:
    derivation = analysis.setting.derivation
    requirements = list(dict.fromkeys(derivation.requirements))
    steps = steps_of(analysis)
    places = {step: place for place, step in enumerate(steps)}
    used = set().union(*(step.constant.free_symbols for step in steps if step.constant is not None))
    claims: list[stored.Claim] = []
    for found in analysis.conclusions:
        summary = Summary.of(Split(analysis, found.bound), [symbol for claim in claims for symbol in claim.symbols])
        claims.append(_claim(summary, found, places[found.bound], standardize))
    return stored.Evidence(
        tuple(claims),
        tuple(
            stored.Definition(symbol.name, above(derivation.values[symbol]), about)
            for symbol, about in derivation.meanings.items()
            if symbol in used
        )
        + tuple(_enclosures(analysis)),
        tuple(_step(step, places) for step in steps),
        tuple(stored.Condition(places[r.small], places[r.large], r.about) for r in requirements),
        tuple(map(analysis.setting.printer.name, findings.minimizers(analysis))),
        {analysis.setting.printer.name(node): float(margin) for node, margin in findings.margins(analysis).items()},
        tuple(hypothesis(analysis, loop) for loop in findings.hypotheses(analysis)),
        f"revision {REVISION}, sympy {sympy.__version__}, python-flint {flint.__version__}",
    )


def steps_of(analysis: Analysis) -> list[Bound]:
    """The steps that a certificate stores: all that its claims and conditions rest on."""
    roots = [bound for found in analysis.conclusions for bound in (found.bound, found.distance)]
    return support(roots + [bound for r in analysis.setting.derivation.requirements for bound in (r.small, r.large)])


def _enclosures(analysis: Analysis) -> Iterator[stored.Definition]:
    for loop, found in findings.enclosures(analysis).items():
        factor, radius = symbol_names(name := analysis.setting.printer.name(loop))
        about = f"for check: what a residual of {name} is multiplied by, to cover the way to its fixed point"
        yield stored.Definition(factor, rounded_up(found.factor, 6), about)
        if found.radius < math.inf:
            yield stored.Definition(radius, found.radius, f"for check: the norm up to which {factor} is valid")


def _step(step: Bound, places: dict[Bound, int]) -> stored.Step:
    inputs = tuple(places[bound] for bound in step.inputs)
    if step.lemma is None:
        return stored.Step(None, inputs, to_tree(step.constant), float(step), step.about)
    return stored.Step(step.lemma.name, inputs, None, float(step), step.about)


def _claim(summary: Summary, found: Conclusion, step: int, standardize: bool) -> stored.Claim:
    analysis, split = summary.analysis, summary.split
    symbols = tuple(map(summary.symbols.definition, sorted(summary.formula.free_symbols, key=str)))
    tree, shares = to_tree(summary.formula), _shares(found.bound, split.exact, split.unrounded)
    sentence = str(statement(found, analysis, standardize))
    name, kind = found.output.name, claim_of(found).value
    return stored.Claim(name, kind, sentence, claimed(found.bound), step, tree, symbols, shares)


def claimed(bound: Bound) -> float:
    """Ten digits, so that another machine's last bits do not change what a certificate claims."""
    return rounded_up(float(bound), 10)


def budget(analysis: Analysis, bound: Bound) -> stored.Budget:
    """What is left of a bound without rounding, and without approximation as well."""
    steps, derivation = support([bound]), analysis.setting.derivation
    unrounded = {analysis.setting.u.constant: 0.0}
    exact = unrounded | dict.fromkeys(table_errors(analysis), 0.0)
    return _shares(bound, reevaluate(steps, derivation, exact), reevaluate(steps, derivation, unrounded))


def _shares(bound: Bound, exact: Level, unrounded: Level) -> stored.Budget:
    least, middle = (above(level.get(bound, bound.value)) for level in (exact, unrounded))
    return stored.Budget(least, max(middle - least, 0.0), max(float(bound) - middle, 0.0))
