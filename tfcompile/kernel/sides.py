"""Shows that each register of a circuit is read only where its target holds it.

In a decoder, a token reads nothing from other tokens but `ROW` registers, which depend on their own row alone. All else
in token t is then a function of rows 1 to t and of its own query. So the bounds for an encoder on those rows apply to
it, as if every token held its copy of each shared value.
"""

from collections.abc import Iterable

from tfcompile.errors import CheckError
from tfcompile.ir import causal
from tfcompile.ir import circuit as c
from tfcompile.ir.llama import Adopt, Polynomial
from tfcompile.ir.registers import Side

_CAUSAL = causal.Limited, causal.TurnedProduct, causal.Compose, causal.Gather, causal.Rescale
_GATED = Polynomial, Adopt


def check_encoder(circuit: c.Circuit, n: int) -> None:
    """An encoder has none of a decoder's parts."""
    foreign = any(isinstance(write.piece, _CAUSAL + _GATED) or write.identity is not None for write in _writes(circuit))
    if foreign or circuit.positions is not None or any(register.side for register in circuit.registers):
        raise CheckError("the circuit is a decoder's, and the model is an encoder")


def check_decoder(circuit: c.Circuit, n: int) -> None:
    """A decoder has the constants of its positions, and none of a Llama's pieces."""
    if circuit.positions is None or any(isinstance(write.piece, _GATED) for write in _writes(circuit)):
        raise CheckError("the circuit is an encoder's or a Llama's, and the model is a decoder")
    _check_reads(circuit, n)


def check_llama(circuit: c.Circuit, n: int) -> None:
    """A Llama has only plain means, copies, curves and products. It has no branches, masks or columns."""
    served = c.Average, c.Clear, c.Activation, c.Estimate, *_GATED
    for write in _writes(circuit):
        if type(write.piece) not in served or write.unit is not None or write.identity is not None:
            raise CheckError(f"{write.label} is no piece that a Llama computes")
    columns = any(register.side is Side.COLUMN for register in circuit.registers)
    if circuit.positions is not None or circuit.outside or columns or not circuit.queries:
        raise CheckError("the circuit is not a Llama's")
    _check_reads(circuit, n)


def _writes(circuit: c.Circuit) -> list[c.Write]:
    return [item for item in c.descend(circuit.body) if isinstance(item, c.Write)]


def _check_reads(circuit: c.Circuit, n: int) -> None:
    """Every read is of a register that the reading token holds on the right side."""
    (x, y, one), flags = circuit.registers[:3], {flag for _, flag in circuit.outside}
    held = (x.side, y.side, circuit.queries[0].side) == (Side.ROW, Side.ROW, Side.QUERY)
    if not held or any(r.per_row and r.side is None and r not in flags for r in circuit.registers):
        raise CheckError("a per-row register of a decoder is on no side, or on the wrong one")
    if any(register.side is Side.COLUMN and register.copies != n for register in circuit.registers):
        raise CheckError(f"a column does not have {n} copies")

    def only(what: str, reads: Iterable[c.Read], *sides: Side | None) -> None:
        if any(register is not one and register.side not in sides for read in reads for register in read.atoms):
            raise CheckError(f"{what} reads a register that its token does not hold there")

    only("an output", circuit.outputs, None, Side.QUERY)
    for item in c.descend(circuit.body):
        if isinstance(item, c.Repeat):
            if any(register.side not in (None, Side.QUERY) for register in item.carried):
                raise CheckError("a loop of a decoder carries a state for the rows")
            continue
        piece, side = item.piece, item.target.side
        if item.unit is not None and item.unit.side is not (Side.ROW if side is Side.ROW else None):
            raise CheckError(f"{item.label} takes its constants from the wrong side")
        if isinstance(piece, c.Synchronize) or (side is Side.ROW and piece.attends):
            raise CheckError(f"{item.label} is no piece that a decoder computes there")
        if side is Side.ROW:
            only(item.label, [piece.argument] if isinstance(piece, c.Gate) else piece.reads, Side.ROW)
        elif isinstance(piece, c.Votes):
            only(item.label, piece.reads, Side.QUERY)
        elif isinstance(piece, c.Average) and not isinstance(piece, c.Consensus):
            if (gathers := isinstance(piece, causal.Gather)) != (side is Side.COLUMN):
                raise CheckError(f"{item.label} is written to the wrong side")
            products = [product for weight in piece.weights for product in weight.products]
            only(item.label, [piece.value, *(key for _, key, _ in products)], Side.ROW)
            only(item.label, (query for _, _, query in products), None, None if gathers else side)
            only(
                item.label,
                (weight.offset for weight in piece.weights),
                None,
                Side.ROW,
                None if gathers else Side.COLUMN,
            )
        else:
            only(item.label, piece.reads, None, side)
