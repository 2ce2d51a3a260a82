"""What simultaneous writes leave in a register: the sum of their pieces, and the rounding of that sum."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
from sympy import Expr

from tfcompile.errors import CertificationError, CheckError
from tfcompile.ir import circuit as c
from tfcompile.ir.causal import Compose, Gather, Limited, Rescale, TurnedProduct
from tfcompile.ir.choices import Branch
from tfcompile.ir.constants import greatest
from tfcompile.ir.graph import Form
from tfcompile.ir.identities import expanded
from tfcompile.ir.linear import row_length, single
from tfcompile.ir.llama import Adopt, Polynomial
from tfcompile.kernel.effects import causal, core, estimates, llama, selection
from tfcompile.kernel.effects.core import Effect
from tfcompile.kernel.effects.machine import Cell, Machine, Spread
from tfcompile.kernel.logic import best
from tfcompile.kernel.weights.roundings import neuron_depth

# Each takes the piece, the machine, and whether the result is wanted at every token or only at the reference.
EFFECTS: Mapping[type[c.Piece], Callable[[Any, Machine, bool], Effect]] = {
    c.Activation: core.activation,
    c.HeadProduct: core.head_product,
    c.NeuronProduct: core.neuron_product,
    c.Average: core.average,
    c.Synchronize: estimates.synchronize,
    c.Consensus: estimates.consensus,
    c.Estimate: estimates.estimate,
    c.Tally: selection.tally,
    c.Votes: selection.votes,
    c.Shares: selection.shares,
    c.BranchWeight: selection.branch_weight,
    c.BranchFlag: selection.branch_flag,
    c.Gate: selection.gate,
    c.Mix: selection.mix,
    Limited: causal.limited,
    TurnedProduct: core.head_product,
    Compose: causal.compose,
    Gather: causal.gather,
    Rescale: causal.rescale,
    Polynomial: llama.polynomial,
    Adopt: llama.adopt,
}
# What a target's heads and neurons add to the effect of a piece.
InTarget = Callable[[c.Piece, Machine, bool, Effect], Effect]


def written(machine: Machine, writes: Sequence[c.Write], in_target: InTarget) -> tuple[Cell, Expr]:
    """The register after writes that all read the machine as it was; and the most roundings that a term may have."""
    derivation, unit, target = machine.derivation, machine.derivation.unit, writes[0].target
    clears, old = [write for write in writes if isinstance(write.piece, c.Clear)], machine.cell(target)
    if len(clears) > 1 or any(clear.gain != 1 for clear in clears):
        raise CheckError(f"register {target.index} is cleared twice, or only in part")
    kept = machine.empty(target) if clears else old
    depths, terms = [], sympy.Integer(1 + 2 * len(clears))  # the residual addition, and the two neurons that clear
    if len(clears) == len(writes):
        return kept, neuron_depth(0) + terms
    form, errors, spreads = kept.form, [(unit, kept.error)], [(unit, kept.spread)]
    magnitudes = [(derivation.constant(1 + len(clears)), machine.magnitude(single(target), target.per_row))]
    branches = set() if old == machine.empty(target) else {old.branch}
    for write in (write for write in writes if write not in clears):
        found, branch = _effect(machine, write, in_target)
        if found.exact:
            if len(writes) > 1 or old != machine.empty(target) or write.gain != 1:
                raise CheckError(f"{write.label} needs a register to itself")
            return Cell(found.form, found.error, found.spread, branch), terms + found.depth + found.terms
        form, gain = form + found.form.times(write.gain), machine.setting.gain(write.gain)
        errors.append((gain, found.error))
        spreads.append((gain, found.spread))
        magnitudes.append((gain, found.magnitude))
        depths.append(found.depth)
        terms += found.terms * row_length(write.gain)
        branches.add(branch)
    if form.per_row and not target.per_row:
        raise CheckError(f"register {target.index} is shared, but is given a per-row value")
    if len(branches) > 1:
        raise CheckError(f"register {target.index} adds up values of different branches")
    name, count, spread = machine.setting.printer.form(form), greatest(*depths) + terms, machine.no_spread
    magnitude = derivation.weighted(magnitudes, f"the terms that are added into {name}")
    rounding = machine.rounding(count, magnitude, target.width, name)
    total = derivation.weighted([*errors, (unit, rounding)], f"the error of {name}, with its rounding")
    if not target.per_row:
        spread = machine.spread_sum([*spreads, (unit, machine.spread_from(rounding, name))], name)
    if not target.per_row and target not in machine.drifting:
        spread = Spread(spread.gain, best(spread.fresh, machine.spread_from(total, name).fresh))
    alone = len(writes) == 1 and old == machine.empty(target) and writes[0].gain == 1 and not writes[0].identity
    (branch,) = branches
    return Cell(_restated(machine, form, writes, branch), total, spread, branch, None, alone and found.diluted), count


def _restated(machine: Machine, form: Form, writes: Sequence[c.Write], branch: Branch | None) -> Form:
    """Adds each node of an identity less its expansion, which is 0. So the value keeps its range."""
    for node in (write.identity for write in writes if write.identity is not None):
        if not node.guards <= (branch.guards | {branch} if branch else frozenset()):
            raise CheckError(f"{machine.setting.printer.name(node)} is used outside its branch")
        known, form = machine.ranges.of(form), form + single(node) - expanded(node)
        if form is not single(node):
            machine.ranges.learn(form, known)
    return form


def _effect(machine: Machine, write: c.Write, in_target: InTarget) -> tuple[Effect, Branch | None]:
    piece, anywhere = write.piece, write.target.per_row
    try:
        found = EFFECTS[type(piece)](piece, machine, anywhere)
        return in_target(piece, machine, anywhere, found), selection.branch_of(machine, write)
    except CertificationError as error:
        error.source = error.source or write.source
        raise
