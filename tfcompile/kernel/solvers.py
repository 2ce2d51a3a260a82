"""Sets aside the part of a circuit that only serves checked values: their solvers.

Whatever finite numbers a solver computes, its last register lies in a known interval. That is all that the rest of the
argument uses. The solver's weights are still read, so it writes nowhere else, and no other sum has a term from it.
"""

from dataclasses import dataclass

from sympy import Expr

from tfcompile.errors import CheckError
from tfcompile.ir import graph as g
from tfcompile.ir.circuit import Activation, Circuit, Item, Read, Register, Write
from tfcompile.ir.curve import RELU
from tfcompile.ir.linear import single, spread_matrix
from tfcompile.ir.program import Graph
from tfcompile.ir.solvers import Checked
from tfcompile.kernel.analysis.ranges import ball
from tfcompile.kernel.effects.machine import Cell, Machine
from tfcompile.kernel.weights.roundings import neuron_depth


@dataclass(frozen=True)
class Parts:
    """`items` are those that the checker executes. The others write only `ignored` registers and those of `last`."""

    items: tuple[Item, ...]
    ignored: frozenset[Register]
    last: dict[Register, Checked]


def parts(graph: Graph, circuit: Circuit) -> Parts:
    """Keeps what the outputs depend on, other than through a solver's last register.

    The circuit's holdings say which that is. They need no trust, since only the register's interval is used.
    """
    holders = {held.form: held.register for held in circuit.holdings}
    nodes = [node for node in graph.nodes if isinstance(node, Checked)]
    last = {holders.get(g.constant(node.limit, node.width) - node.estimate): node for node in nodes}
    if not nodes:
        return Parts(circuit.body, frozenset(), {})
    if len(last) < len(nodes) or not all(_is_clipped(circuit, register, node.limit) for register, node in last.items()):
        raise CheckError("a checked value is not clipped by two ReLUs of its own")
    needed = {*circuit.registers[:3], *(flag for _, flag in circuit.outside)}
    needed |= {circuit.positions.query} if circuit.positions else set()
    needed, size = needed.union(*(read.atoms for read in circuit.outputs)) - last.keys(), 0
    while size < (size := len(needed)):
        needed = needed.union(*(item.touches for item in circuit.body if item.writes & needed)) - last.keys()
    items = tuple(item for item in circuit.body if item.writes & needed)
    return Parts(items, frozenset(circuit.registers) - needed, {r: node for r, node in last.items() if r})


def _is_clipped(circuit: Circuit, register: Register | None, limit: Expr) -> bool:
    """Whether the register's only write is relu(2·limit − r), and the only write of r is a ReLU too."""
    argument = _rectified(circuit, register)
    if argument is None or not limit.is_positive:
        return False
    rest = single(circuit.registers[2]).times(2 * limit).times(spread_matrix(argument.width)) - argument
    return any(rest is single(r) and _rectified(circuit, r) is not None for r in rest.atoms)


def _rectified(circuit: Circuit, register: Register | None) -> Read | None:
    """The argument, if the register's only write is a ReLU."""
    match [item for item in circuit.body if register in item.writes]:
        case [Write(gain=gain, piece=Activation(curve, argument))] if curve is RELU and gain == 1:
            return argument
    return None


def cell(machine: Machine, node: Checked) -> Cell:
    """A solver's last register stands for limit − w*. Each coordinate lies from 0 to 2·limit, up to a rounding.

    That ‖w*‖ is at most the limit is left to `residuals`.
    """
    derivation, name = machine.derivation, machine.setting.printer.name(node)
    limit, about = derivation.constant(node.limit), f"the distance of the solver's {name} from its target"
    machine.ranges.learn(node, ball(limit))
    rounding = machine.rounding(neuron_depth(2) + 2, derivation.constant(2 * node.limit), 1, name)
    clipped = machine.setting.coordinates(node.width, derivation.total(limit, rounding, about=about), about)
    error = derivation.total(clipped, limit, about=about)
    return Cell(g.constant(node.limit, node.width) - g.form(node), error, machine.spread_from(error, name))
