"""The ridge solution that a linear method stands for."""

from tfcompile.errors import CertificationError
from tfcompile.ir import graph as g
from tfcompile.kernel import lemmas
from tfcompile.kernel.affine import Solution, Source, solution
from tfcompile.kernel.derivation import Bound
from tfcompile.kernel.descent import Curvature, curvature, match
from tfcompile.kernel.machine import Machine
from tfcompile.kernel.ranges import Ranges, ball


def source_size(ranges: Ranges, source: Source, fit: tuple[g.Form, g.Rows] | None) -> Bound:
    """Along an eigenvector, mean(e·z) is √s times a coordinate of e, so for a pulled source e's size counts."""
    return ranges.rms(source.form, fit[1]) if source.pulled and fit else ranges.size(source.form)


def solution_size(ranges: Ranges, solved: Solution, name: str) -> Bound:
    derivation, setting = ranges.derivation, ranges.setting
    low, lam, about = ranges.spectrum(*solved.fit)[0], solved.lam, f"the norm of the fixed point of {name}"
    if not (setting.number(-lam) <= 0 and float(low) + setting.number(lam) > 0):
        raise CertificationError(
            f"{name} may have no fixed point, or many: its least curvature may be 0", "add a penalty (lam > 0)"
        )
    penalty, terms = derivation.constant(lam), []
    for source, c in solved.sources.items():
        size = source_size(ranges, source, solved.fit)
        lemma = lemmas.RIDGE if source.pulled else lemmas.INVERSE
        terms.append((setting.gain(c), derivation.apply(lemma, low, penalty, size, about=about)))
    return derivation.weighted(terms, about)


def target(machine: Machine, loop: g.Loop) -> tuple[Solution, Bound]:
    """What a loop aims at, and its norm."""
    if loop.aim is None or (solved := solution(loop.aim.target)) is None:
        raise CertificationError(
            "a linear method can stand only for the fixed point of a linear loop that solves a ridge problem",
            "use tfc.iterate(tfc.gd_step(tfc.losses.square, data, lam=...))",
        )
    aimed, assumed = loop.aim.target.loop, machine.setting.w_norm
    size = solution_size(machine.ranges, solved, machine.setting.printer.name(aimed))
    descent = None if aimed.free or assumed is None else match(aimed, aimed.phases[0])
    if assumed is not None and descent is not None and float(assumed) < float(size):
        bend = curvature(descent, machine.ranges.inside(aimed, [ball(assumed)]), lean_on_range=False)
        if is_measurable(bend, bend.low):
            machine.findings.minimizers.append(aimed)
            return solved, assumed
    return solved, size


def is_measurable(bend: Curvature, curved: Bound) -> bool:
    """Whether steps that no model runs move enough, at this curvature, for `check` to find their fixed point."""
    return float(bend.eta) * (float(bend.lam) + float(curved)) >= 1e-7
