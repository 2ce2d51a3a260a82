"""For every premise of every loop rule: a loop that the rule accepts, and an edit that breaks that premise."""

from dataclasses import replace

import pytest
import sympy

import tfcompile as tfc
from support.loop_cases import ROWS, Recipe, lowered
from tfcompile.ir import graph as g
from tfcompile.ir.circuit import Activation, Average, Clear, Repeat, Round, Weight, Write
from tfcompile.ir.constants import UNIT
from tfcompile.ir.linear import single, zero
from tfcompile.ir.plan import Invariant, RuleTag
from tfcompile.ir.program import Named
from tfcompile.kernel.execution import RULES
from tfcompile.kernel.logic import lemmas
from tfcompile.kernel.logic.derivation import Derivation
from tfcompile.kernel.logic.grounds import Unmet
from tfcompile.kernel.rules import (
    assumed_minimizer,
    contraction,
    equal_steps,
    fista,
    gaps,
    kernel,
    look_ahead,
    lyapunov,
    momentum,
    objective_gap,
    powers,
    rule,
    spectral,
    squaring,
    stand_ins,
    step_by_step,
    two_norms,
)

RECIPES = {
    step_by_step.STEP_BY_STEP: Recipe(RuleTag.STEP_BY_STEP, steps=3),
    contraction.CONTRACTION: Recipe(RuleTag.CONTRACTION),
    assumed_minimizer.TO_ASSUMED_MINIMIZER: Recipe(RuleTag.ASSUMED_MINIMIZER),
    objective_gap.OBJECTIVE_GAP: Recipe(RuleTag.OBJECTIVE_GAP, spectrum=(0, 1), l1=0.125),
    spectral.SPECTRAL: Recipe(RuleTag.SPECTRAL, "heavy ball"),
    squaring.SQUARING: Recipe(RuleTag.SQUARING, "squaring"),
    powers.POWERS: Recipe(RuleTag.POWERS, "powers"),
    kernel.KERNEL: Recipe(RuleTag.KERNEL, "kernel", lam=0.125),
    momentum.MOMENTUM: Recipe(RuleTag.MOMENTUM, "momentum", l1=0.125),
    fista.FISTA: Recipe(RuleTag.MOMENTUM, "FISTA", spectrum=(0, 1), l1=0.125),
    lyapunov.TO_FIXED_POINT: Recipe(RuleTag.LYAPUNOV, "heavy ball"),
    lyapunov.TO_EXACT_RUN: Recipe(RuleTag.TWO_RUNS, "heavy ball", steps=5),
}
BREAKS = {}  # for each premise, a function from a recipe to an accepted case and a broken one


def breaks(*premises):
    return lambda function: BREAKS.update(dict.fromkeys(premises, function)) or function


def by_edit(*premises, **changes):
    """For an edit of the accepted case."""

    def register(edit):
        @breaks(*premises)
        def both(recipe):
            case = recipe.case(**changes).settled()
            return case, edit(case)

    return register


def by_program(premise, accepted=None, **broken):
    BREAKS[premise] = lambda recipe: (recipe.case(**accepted or {}).settled(), recipe.case(**(accepted or {}) | broken))


def write(time, target, piece, gain=UNIT):
    return Write(time, target, gain, piece, "an edit", None)


def mean_of(case, value):
    return Average(ROWS, (Weight(UNIT, None, (), single(case.circuit.registers[2]), "an edit"),), value)


def idle_loop(case, time, body, layers):
    """A loop of one step that leaves its own state at 0, and runs this body."""
    (case, register), state = case.with_register(1), g.State(0, 0, 1, False)
    loop = g.Loop((state,), (zero(1),), (g.Phase(1, (g.form(state),)),), None, None, None)
    invariants = case.circuit.plan.invariants | {"idle": Invariant(RuleTag.STEP_BY_STEP, 0, 0)}
    case = case.with_circuit(plan=replace(case.circuit.plan, invariants=invariants))
    case = replace(
        case, graph=replace(case.graph, outputs=(*case.graph.outputs, Named("idle", g.form(g.Result(loop, 0)), True)))
    )
    return case, Repeat(time, loop, (register,), (Round(1, layers, body, "idle"),))


@by_edit(rule.REGISTERS)
def _(case):
    return case.with_repeat(replace(case.repeat, carried=case.repeat.carried[:-1]))


@by_edit(rule.NESTING)
def _(case):
    inner = case.repeat
    case, outer = idle_loop(case, inner.time, (replace(inner, time=0),), (inner.end - inner.time) // 2)
    return case.with_repeat(outer)


@by_edit(rule.COUNTS)
def _(case):
    *others, last = case.repeat.rounds
    longer = (last, last) if case.repeat.loop.endless else (replace(last, count=last.count + 1),)
    return case.with_repeat(replace(case.repeat, rounds=(*others, *longer)))


@by_edit(rule.START)
def _(case):
    return case.with_loop(starts=tuple(start.times(2) for start in case.repeat.loop.starts))


@by_edit(rule.OWN_BRANCH, in_branch=True)
def _(case):
    rounds = (replace(part, body=tuple(replace(w, unit=None) for w in part.body)) for part in case.repeat.rounds)
    return case.with_repeat(replace(case.repeat, rounds=tuple(rounds)))


@by_edit(rule.ONCE)
def _(case):
    body, end = case.circuit.body, 2 * case.circuit.layers
    clears = (write(end + 1, register, Clear()) for register in frozenset().union(*(item.writes for item in body)))
    return case.with_circuit(body=(*body, *clears, *(replace(item, time=item.time + end + 2) for item in body)))


@breaks(rule.ALL_ROUNDS)
def _(recipe):
    plain = RECIPES[step_by_step.STEP_BY_STEP]
    graph = plain.graph()
    (loop,) = graph.loops
    graph = plain.case().with_loop(phases=loop.phases * 2).graph
    first = RuleTag.STEP_BY_STEP
    return lowered(graph, plain.assumptions, first).settled(), lowered(graph, plain.assumptions, first, recipe.tag)


@by_edit(rule.TEMPORARIES)
def _(case):
    case, register = case.with_register(1)
    return case.with_step(write(1, register, Activation(None, single(case.circuit.registers[2]), "")))


@by_edit(rule.SAME_STEP)
def _(case):
    state, time = case.repeat.carried[0], 2 * case.repeat.rounds[0].layers + 1
    return case.with_step(write(time, state, Activation(None, single(state), "")), layers=1)


@by_edit(rule.NO_INNER_LOOP)
def _(case):
    case, inner = idle_loop(case, 0, (), 1)
    return case.with_step(inner)


@by_edit(rule.OWN_COPY)
def _(case):
    state = case.repeat.carried[-1]
    if state.per_row:  # it has no copies, so it reads a shared temporary
        case, shared = case.with_register(state.width)
        reads = (write(1, state, Activation(None, single(shared), ""), sign * UNIT) for sign in (1, -1))
        return case.with_step(*reads, write(1, shared, Clear()))
    return case.with_step(*(write(0, state, mean_of(case, single(state)), sign * UNIT) for sign in (1, -1)))


@by_edit(rule.IN_BALL)
def _(case):
    (needed,) = (r for r in case.check().setting.derivation.requirements if r.subject is rule.IN_BALL)
    return case.with_invariants(radius=0.99 * float(needed.small))


@by_edit(rule.COPIES_CLOSE, mixes=True)
def _(case):
    return case.with_invariants(drift=0.5)


@by_edit(look_ahead.COPIES_AVERAGED, mixes=True)
def _(case):
    state, (case, copy) = case.repeat.carried[0], case.with_register(2)
    time = 2 * case.repeat.rounds[0].layers + 1
    there_and_back = (write(time + 2, state, Activation(None, single(copy), ""), sign * UNIT) for sign in (1, -1))
    own = write(1, copy, Activation(None, single(state), ""))
    return case.with_step(own, *there_and_back, write(time + 2, copy, Clear()), layers=2)


def pattern(premise, other):
    BREAKS[premise] = lambda recipe: (recipe.case().settled(), other.case(tag=recipe.tag))


HEAVY_BALL = RECIPES[spectral.SPECTRAL]
STAND_IN = replace(HEAVY_BALL, method="stand-in")
pattern(step_by_step.SHORT_LOOP, Recipe(RuleTag.CONTRACTION, steps=257))
pattern(contraction.OWN_MEANING, STAND_IN)
pattern(assumed_minimizer.DESCENT, HEAVY_BALL)
pattern(objective_gap.ENDLESS_DESCENT, replace(RECIPES[objective_gap.OBJECTIVE_GAP], steps=3))
pattern(spectral.LINEAR, Recipe(RuleTag.CONTRACTION, l1=0.125))
pattern(squaring.SQUARING.pattern, STAND_IN)
pattern(powers.MULTIPLIES, STAND_IN)
pattern(two_norms.ATTENDS, HEAVY_BALL)
pattern(momentum.FIXED_MOMENTUM, HEAVY_BALL)
pattern(fista.RISING_MOMENTUM, STAND_IN)
pattern(lyapunov.ONE_REST, RECIPES[squaring.SQUARING])
pattern(lyapunov.AROUND_OPERATORS, STAND_IN)


def wavy(residual):
    """The slope of a loss that is nearly quadratic on any ball here, and is not convex far outside it."""
    return residual - residual**3 / 10**6


by_program(equal_steps.CONTRACTS, spectrum=(0, 1))
by_program(equal_steps.NON_EXPANSIVE, spectrum=(0.25, 5))
by_program(equal_steps.ASSUMED_MINIMIZER, w_norm=None)
by_program(equal_steps.ONE_BASIN, slope=wavy)
by_program(objective_gap.SHORT_STEP, spectrum=(0, 3))
by_program(gaps.LIPSCHITZ_PENALTY, lam=0.125)
by_program(gaps.NOTHING_AT_MINIMIZER, assumes=True)
by_program(spectral.DECAYS, spectrum=(0, 1))
by_program(two_norms.SHRINKS, lam=0)
by_program(two_norms.NO_GROWTH, {"whitening": 1.5, "steps": 3}, whitening=2.125)
by_program(kernel.STEADY, {"whitening": 0.125, "steps": 3}, steps=None)
by_program(look_ahead.CONVEX, slope=wavy)
by_program(look_ahead.REACHED_TARGET, eta=4, factor=sympy.Rational(1, 8))
by_program(look_ahead.MEASURABLE, eta=0.5e-9, factor=10**9)
by_program(momentum.TUNED, spectrum=(0.01, 1))
by_program(fista.BOUNDED_MINIMIZER, w_norm=None)
by_program(fista.SHORT_STEP, factor=3)


def stand_in(recipe):
    return STAND_IN if recipe is HEAVY_BALL else recipe


def by_target(premise, **changes):
    @breaks(premise)
    def both(recipe):
        case, (other,) = stand_in(recipe).case().settled(), replace(recipe, method="plain", **changes).graph().loops
        return case, case.with_loop(aim=case.repeat.loop.aim.changed(target=g.Result(other, 0)))


by_target(stand_ins.RIDGE_TARGET, l1=0.125)
by_target(stand_ins.REACHED_TARGET, eta=3)
by_target(stand_ins.SAME_PROBLEM, shift=1)
by_target(look_ahead.SAME_OBJECTIVE, l1=0.25)


@breaks(stand_ins.UNIQUE_TARGET)
def _(recipe):
    case = stand_in(recipe).case().settled()
    return case, case.assuming(spectrum=(0, 1))


def with_other_loop(case, **changes):
    """The circuit follows the graph's change."""
    (invariant, *_) = case.circuit.plan.invariants.values()
    return lowered(case.with_loop(**changes).graph, case.assumptions, invariant.rule)


@by_edit(look_ahead.SAME_START)
def _(case):
    return with_other_loop(case, starts=(case.repeat.loop.starts[0], zero(2)))


@by_edit(look_ahead.LOOKS_AHEAD)
def _(case):
    *others, last = case.repeat.loop.phases
    return with_other_loop(case, phases=(*others, last.changed(updates=(last.updates[0], last.updates[1].times(2)))))


@by_edit(look_ahead.PREVIOUS_UNREAD)
def _(case):
    graph = replace(case.graph, outputs=(*case.graph.outputs, Named("v", g.form(g.Result(case.repeat.loop, 1)), False)))
    return lowered(graph, case.assumptions, RuleTag.MOMENTUM)


@by_edit(squaring.POSITIVE_START)
def _(case):
    return with_other_loop(case, starts=tuple(start.times(-1) for start in case.repeat.loop.starts))


@by_edit(squaring.LINEAR_READS)
def _(case):
    z, w = case.repeat.carried
    return case.with_step(*(write(1, z, Activation(None, single(w), ""), sign * UNIT) for sign in (1, -1)))


@by_edit(lyapunov.IN_SECTORS)
def _(case):
    return case.assuming(spectrum=(0.24, 1))


@by_edit(lyapunov.DISSIPATES)
def _(case):
    (invariant,) = case.circuit.plan.invariants.values()
    return case.with_invariants(witness=replace(invariant.witness, rate=0.9 * invariant.witness.rate))


@by_edit(lyapunov.PLAIN_CONTRACTS, method="stand-in")
def _(case):
    (long,) = Recipe(RuleTag.CONTRACTION, eta=3).graph().loops
    return case.with_loop(aim=case.repeat.loop.aim.changed(target=g.Result(long, 0)))


def with_inner_loop(case):
    """The Lyapunov rules bound the spread, unless the step has a loop inside it."""
    case, inner = idle_loop(case, 0, (), 1)
    return case.with_step(inner)


# Pairs in which the premise follows from another of the rule's, or its condition never arises.
IMPLIED = {
    # The rule covers one round, and may start at any.
    *((each, rule.ALL_ROUNDS) for each in RECIPES if not each.whole),
    # The rule bounds the spread whenever a step mixes copies, so COPIES_CLOSE is what can fail.
    *((each, rule.OWN_COPY) for each in RECIPES if equal_steps.IN_BALL in each.premises and not each.whole),
    # Its steps write only to the states, by LINEAR_READS.
    *((squaring.SQUARING, premise) for premise in (rule.TEMPORARIES, rule.NO_INNER_LOOP)),
    # A decoder's token reads no other token's state, and the pattern asks for a ridge solution.
    *((powers.POWERS, premise) for premise in (rule.OWN_COPY, stand_ins.RIDGE_TARGET)),
    # It never averages the copies, so OWN_COPY is what can fail.
    *((fista.FISTA, premise) for premise in (look_ahead.COPIES_AVERAGED, rule.COPIES_CLOSE)),
}
PAIRS = [
    pytest.param(each, premise, id=f"{each.name}: {premise.text}")
    for each in dict.fromkeys(each for pair in RULES.values() for each in pair)
    for premise in (each.pattern, *rule.SHARED_PREMISES, *each.premises)
    if (each, premise) not in IMPLIED and premise is not spectral.AT_RATE
]


@pytest.mark.parametrize(("theorem", "premise"), PAIRS)
def test_a_broken_premise_is_refused(theorem, premise):
    accepted, broken = BREAKS[premise](RECIPES[theorem])
    accepted.check()
    broken = with_inner_loop(broken) if premise is rule.OWN_COPY and lyapunov.DISSIPATES in theorem.premises else broken
    with pytest.raises(Unmet) as refusal:
        broken.check()
    assert refusal.value.premise.text == premise.text


@pytest.mark.parametrize("theorem", RECIPES, ids=lambda theorem: theorem.name)
def test_each_recipe_is_bounded_by_its_rule(theorem):
    assert [found.rule for found in RECIPES[theorem].case().settled().check().execution.loops] == [theorem]


def test_a_rate_that_the_transfers_do_not_reach_is_refused(monkeypatch):
    case, rate = HEAVY_BALL.case().settled(), spectral.proposed_rate
    monkeypatch.setattr(spectral, "proposed_rate", lambda *sizes: 0.99 * rate(*sizes))
    with pytest.raises(Unmet) as refusal:
        case.check()
    assert refusal.value.premise is spectral.AT_RATE


def test_a_rule_that_skips_a_premise_concludes_nothing(monkeypatch):
    case = RECIPES[contraction.CONTRACTION].case().settled()
    monkeypatch.setattr(equal_steps, "contracts", lambda run, rho: None)
    with pytest.raises(Unmet, match="has not shown this"):
        case.check()


def test_a_lemma_needs_a_ground_for_each_hypothesis_that_no_input_discharges():
    derivation = Derivation()
    half = derivation.constant(sympy.S.Half)
    with pytest.raises(tfc.CheckError, match="nothing discharges"):
        derivation.apply(lemmas.FIXED_POINT, half, derivation.unit, about="the norm")
    derivation.apply(lemmas.PRODUCT, half, half, about="a product")
    derivation.check_conditions()
    derivation.apply(lemmas.FIXED_POINT, half, derivation.unit, about="the norm", by=equal_steps.CONTRACTS)
    with pytest.raises(Unmet, match="no rule has established"):
        derivation.check_conditions()
