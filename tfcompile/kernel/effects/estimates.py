"""The error of the pieces that compute an estimate of a node, or the mean of a value's copies."""

from dataclasses import replace

from tfcompile.errors import CheckError
from tfcompile.ir import graph as g
from tfcompile.ir.circuit import Average, Consensus, Estimate, Read, Synchronize, Weight
from tfcompile.ir.constants import UNIT
from tfcompile.ir.estimates import ConsensusPoint, Estimated
from tfcompile.ir.linear import single
from tfcompile.kernel import links
from tfcompile.kernel.analysis.ranges import ball
from tfcompile.kernel.effects.core import Effect, activation, average
from tfcompile.kernel.effects.machine import Machine


def _of_copies(piece: Average, machine: Machine, anywhere: bool) -> Effect:
    weight = piece.weights[0]
    plain = piece.weights == (Weight(UNIT, None, (), weight.offset, weight.site),)
    if not (plain and machine.is_one(weight.offset)) or piece.value.per_row:
        raise CheckError("the copies of a shared value are not averaged as they stand")
    return average(piece, machine, anywhere)


def synchronize(piece: Synchronize, machine: Machine, anywhere: bool) -> Effect:
    """The mean of copies that are each within e of a value is within e of it too."""
    return replace(_of_copies(piece, machine, anywhere), form=machine.form(piece.value))


def consensus(piece: Consensus, machine: Machine, anywhere: bool) -> Effect:
    """From here on the exact value is the mean of the stored copies. Its distance from the value is their error."""
    form = as_exact(ConsensusPoint(machine.form(piece.value), piece.rows), piece.value, machine)
    return replace(_of_copies(piece, machine, anywhere), form=form, error=machine.derivation.zero)


def as_exact(node: ConsensusPoint, read: Read, machine: Machine) -> g.Form:
    """Gives the node the range of what the read computes."""
    derivation = machine.derivation
    if machine.ranges.level >= 0 or machine.ranges.knows(node):
        raise CheckError(f"{machine.setting.printer.name(node)} is computed more than once")
    distance, about = machine.error(read, True), f"the norm of {machine.text(read)}, as computed"
    machine.ranges.learn(node, ball(derivation.total(machine.ranges.size(node.value), distance, about=about)))
    machine.ranges.learn(g.form(node) - node.value, ball(distance))
    return single(node)


def estimate(piece: Estimate, machine: Machine, anywhere: bool) -> Effect:
    """Neurons that give the estimate. They err also by the distance from the estimate to what the node means."""
    node, copy = piece.node, activation(piece, machine, anywhere)
    name = machine.setting.printer.name(node)
    if not isinstance(node, Estimated) or copy.form is not node.estimate:
        raise CheckError(f"{name} is not computed as the graph says")
    with machine.setting.blame(node):
        link = links.distance(node, machine.ranges)
    error = machine.derivation.total(copy.error, link, about=f"the error of {name}")
    return replace(copy, form=single(node), error=error)
