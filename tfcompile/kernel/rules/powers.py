"""The rule for loops that keep a matrix R and square it, as `analysis.powers` describes them.

Let D = w − (I − R)·w*, for the computed w and R. A step that errs by E in R and by e in w turns D into
(I + R)·D + e + E·w*, whatever errors R holds.
"""

from tfcompile.kernel.analysis.powers import powers
from tfcompile.kernel.analysis.ranges import ball
from tfcompile.kernel.analysis.squarings import Squaring
from tfcompile.kernel.logic import Premise, lemmas
from tfcompile.kernel.rules import stand_ins
from tfcompile.kernel.rules.rule import NO_INNER_LOOP, OWN_COPY, Application, Rule, StateBound
from tfcompile.kernel.rules.squaring import POSITIVE_START, first_matrix

MULTIPLIES = Premise("Each step is R ← R·R and w ← w + R·w, from R = c·I − A for a multiple A of Σ.")


def _derive(run: Application, found: Squaring, states: list[StateBound]) -> list[StateBound]:
    derivation, unit, name, size = run.derivation, run.derivation.unit, run.name, found.x.width
    _, norm, solution = first_matrix(run, found)
    run.note(growth=float(norm))
    of_matrix, of_steps = f"the error of the matrix in {name}", f"the errors of the steps of {name}"
    error, progress = states[0].error, []
    defect = derivation.weighted([(unit, states[1].error), (error, solution)], f"the error at the start of {name}")
    for _ in range(run.repeat.rounds[0].count):
        about = f"the norm of the computed state of {name}"
        computed = derivation.total(norm, error, about=about)
        follow = derivation.total(unit, computed, about=f"how far a step of {name} stretches its second state")
        sizes = (
            run.setting.coordinates(size, computed, about),
            derivation.weighted([(unit, defect), (follow, solution)], about),
        )
        run.holds_channels(map(float, sizes))
        fresh, added = (
            end.error for end in run.step_from_exact(0, run.ranges.inside(run.loop, list(map(ball, sizes))))
        )
        defect = derivation.weighted([(follow, defect), (unit, added), (fresh, solution)], of_steps)
        error = derivation.apply(lemmas.SQUARING, norm, error, fresh, about=of_matrix, by=MULTIPLIES)
        norm = derivation.apply(lemmas.PRODUCT, norm, norm, about=f"the norm of the matrix in {name}")
        remaining = derivation.times(norm, solution, f"what exact steps of {name} leave")
        terms = [(unit, remaining), (error, solution), (unit, defect)]
        progress.append(derivation.weighted(terms, f"the distance of {name} from its aim"))
    run.note(optimization_error=remaining, progress={run.site: tuple(progress)})
    norm, error = (
        run.setting.coordinates(size, bound, f"the entries of the matrix in {name}") for bound in (norm, error)
    )
    ends = [
        StateBound(ball(n), e, run.machine.spread_from(e, name)) for n, e in ((norm, error), (solution, progress[-1]))
    ]
    run.holds_channels(float(end.range.size) + float(end.error) for end in ends)
    return ends


POWERS = Rule(
    "matrix powers",
    MULTIPLIES,
    lambda loop, phase: powers(loop),
    (POSITIVE_START, *stand_ins.PREMISES, NO_INNER_LOOP, OWN_COPY),
    "After k steps R is its first value to the power 2ᵏ, and w is (I − R)·w*, within errors that each step adds to.",
    _derive,
    whole=True,
)
