"""Runs a circuit symbolically: each write by its effect, and each loop by the rule that the plan names."""

import itertools
from collections.abc import Iterator
from typing import Any

from tfcompile.errors import CertificationError, CheckError
from tfcompile.format import limits
from tfcompile.ir import graph as g
from tfcompile.ir.circuit import Circuit, Item, Register, Repeat, Write, by_target
from tfcompile.ir.linear import single
from tfcompile.ir.plan import Plan, RuleTag
from tfcompile.kernel import solvers
from tfcompile.kernel.analysis.ranges import Ranges
from tfcompile.kernel.effects.machine import Cell, Machine, Tables
from tfcompile.kernel.effects.writes import written
from tfcompile.kernel.logic import Overflow, Unmet
from tfcompile.kernel.rules.assumed_minimizer import TO_ASSUMED_MINIMIZER
from tfcompile.kernel.rules.contraction import CONTRACTION
from tfcompile.kernel.rules.fista import FISTA
from tfcompile.kernel.rules.kernel import KERNEL
from tfcompile.kernel.rules.lyapunov import TO_EXACT_RUN, TO_FIXED_POINT
from tfcompile.kernel.rules.momentum import MOMENTUM
from tfcompile.kernel.rules.objective_gap import OBJECTIVE_GAP
from tfcompile.kernel.rules.powers import POWERS
from tfcompile.kernel.rules.rule import Application, Execution, Rule, StateBound
from tfcompile.kernel.rules.spectral import SPECTRAL
from tfcompile.kernel.rules.squaring import SQUARING
from tfcompile.kernel.rules.step_by_step import STEP_BY_STEP
from tfcompile.kernel.targets import TARGETS

# For each tag, the rule for a loop that fixes its steps, and that for one that means a fixed point.
RULES: dict[RuleTag, tuple[Rule[Any], Rule[Any]]] = {
    RuleTag.STEP_BY_STEP: (STEP_BY_STEP, STEP_BY_STEP),
    RuleTag.CONTRACTION: (CONTRACTION, CONTRACTION),
    RuleTag.ASSUMED_MINIMIZER: (TO_ASSUMED_MINIMIZER, TO_ASSUMED_MINIMIZER),
    RuleTag.OBJECTIVE_GAP: (OBJECTIVE_GAP, OBJECTIVE_GAP),
    RuleTag.SPECTRAL: (SPECTRAL, SPECTRAL),
    RuleTag.SQUARING: (SQUARING, SQUARING),
    RuleTag.POWERS: (POWERS, POWERS),
    RuleTag.KERNEL: (KERNEL, KERNEL),
    RuleTag.MOMENTUM: (FISTA, MOMENTUM),
    RuleTag.LYAPUNOV: (TO_FIXED_POINT, TO_FIXED_POINT),
    RuleTag.TWO_RUNS: (TO_EXACT_RUN, TO_EXACT_RUN),
}


def rule_for(plan: Plan, loop: g.Loop, site: str) -> Rule[Any]:
    """The rule that the plan names for a round."""
    if site not in plan.invariants:
        raise CheckError(f"the plan names no rule for {site}")
    return RULES[plan.invariants[site].rule][loop.endless]


def run_circuit(circuit: Circuit, ranges: Ranges, tables: Tables) -> tuple[Machine, Execution]:
    """The registers at the end. At the start they hold x, y and 1, each rounded once, and else exactly 0."""
    inputs, flags = ranges.setting.graph.inputs, [register for _, register in circuit.outside]
    queries = circuit.queries
    if [register.index for register in circuit.registers] != list(range(len(circuit.registers))):
        raise CheckError("the circuit's registers are not numbered in order")
    if [(r.width, r.per_row) for r in circuit.registers[:3]] != [(node.width, node.per_row) for node in inputs]:
        raise CheckError("the circuit's first registers are not x, y and 1")
    if len(set(flags)) != len(flags) or not all(flag in circuit.registers[3:] and flag.width == 1 for flag in flags):
        raise CheckError("a mask has no register of its own")
    flags += circuit.positions.constants if circuit.positions else []
    given = [*circuit.registers[:3], *queries]
    if len({*given, *flags}) < len(given) + len(flags) or any(r.width != inputs[0].width for r in queries):
        raise CheckError("the query or a constant of the position has no register of its own")
    if any(item.writes & {*given, *flags} for item in circuit.body):
        raise CheckError("the circuit overwrites x, y or the constant 1")
    if circuit.passes > limits.PASSES:
        raise CertificationError("the loops take too many steps to bound one by one")
    machine = Machine(circuit.plan, tables, ranges)
    cells = {register: machine.empty(register) for register in circuit.registers if register not in flags}
    for register, node in zip(given, (*inputs, inputs[0]), strict=False):
        error, about = ranges.derivation.zero, f"converting {ranges.setting.printer.name(node)}"
        if node.per_row:
            error = machine.rounding(1, ranges.size(single(node)), node.width, about)
        cells[register] = Cell(single(node), error, machine.no_spread)
    split = solvers.parts(ranges.setting.graph, circuit)
    cells = {register: cell for register, cell in cells.items() if register not in split.ignored}
    machine = machine.holding(cells | {r: solvers.cell(machine, node) for r, node in split.last.items()})
    after, execution = execute(machine, split.items)
    largest = max(_size(machine, register) for register in (*given, *split.last))
    return after, Execution.of([Execution(largest), execution])


def execute(machine: Machine, items: tuple[Item, ...]) -> tuple[Machine, Execution]:
    """A loop counts as one instruction, which is right because nothing that runs beside it interferes with it."""
    for loop, other in itertools.product((item for item in items if isinstance(item, Repeat)), items):
        beside = other is not loop and other.time < loop.end and loop.time < other.end
        if beside and (loop.writes & other.touches or other.writes & loop.touches):
            raise CheckError(f"{machine.setting.printer.name(loop.loop)} shares a register with what runs beside it")
    parts: list[Execution] = []
    try:
        for step in _instructions(items):
            machine, part = _loop(machine, step) if isinstance(step, Repeat) else _writes(machine, step)
            parts.append(part)
    except (Overflow, Unmet) as error:  # the cause may lie in an earlier loop
        error.loops = Execution.of(parts).loops + error.loops
        raise
    return machine, Execution.of(parts)


def _instructions(items: tuple[Item, ...]) -> Iterator[Repeat | list[Write]]:
    for _, group in itertools.groupby(sorted(items, key=lambda item: item.time), lambda item: item.time):
        simultaneous = list(group)
        yield [item for item in simultaneous if isinstance(item, Write)]
        yield from (item for item in simultaneous if isinstance(item, Repeat))


def _writes(machine: Machine, writes: list[Write]) -> tuple[Machine, Execution]:
    in_target, groups = TARGETS[machine.setting.target.name].effect, by_target(writes)
    results = {target: written(machine, each, in_target) for target, each in groups.items()}
    after = machine.holding({target: cell for target, (cell, _) in results.items()})
    roundings = {groups[target]: count for target, (_, count) in results.items()}
    return after, Execution(max((_size(after, target) for target in results), default=1.0), roundings)


def _size(machine: Machine, register: Register) -> float:
    return float(machine.magnitude(single(register), False))


def _loop(machine: Machine, repeat: Repeat) -> tuple[Machine, Execution]:
    cells, parts, first = [machine.cell(register) for register in repeat.carried], list[Execution](), 0
    states = [StateBound(machine.ranges.of(cell.form), cell.error, cell.spread) for cell in cells]
    while first < len(repeat.rounds) or not parts:
        rule = machine.setting.rules.get(repeat.loop) or rule_for(machine.plan, repeat.loop, repeat.rounds[first].site)
        run = Application(rule, machine, repeat, first, execute)
        try:
            with machine.setting.blame(repeat.loop):
                states, part = run.conclude(states)
        except (Overflow, Unmet) as error:
            error.loops = (*Execution.of(parts).loops, *error.loops, run.outcome)
            raise
        parts.append(part)
        first = run.rounds.stop
    results = {}
    for index, (register, state) in enumerate(zip(repeat.carried, states, strict=True)):
        machine.ranges.learn(result := g.Result(repeat.loop, index), state.range)
        results[register] = Cell(single(result), state.error, state.spread, run.branch, state.over)
    return machine.holding(results), Execution.of(parts)
