"""Finds the loop and its registers in the tensors, and refuses those that `tensors_fit` in Checker.v would."""

from dataclasses import dataclass
from fractions import Fraction

from tfcompile.coq.coverage import NotCovered
from tfcompile.coq.curves import UNIT
from tfcompile.coq.tensors import Block, Head, Matrix, Neuron, Row, Tensors, row_of


@dataclass(frozen=True)
class Layout:
    """Checker.v explains each field."""

    bases: tuple[int, ...]
    target: int
    output: int
    reused: int | None
    setup: int | None
    leading: int
    following: tuple[int, ...]
    steps: int
    closing: int
    mask: Fraction
    gain: Fraction

    @property
    def body(self) -> tuple[int, ...]:
        return self.leading, *self.following

    @property
    def before(self) -> tuple[int, ...]:
        return () if self.setup is None else (self.setup,)


def layout_of(tensors: Tensors, d: int, n: int) -> Layout:
    try:
        layout = _proposed(tensors, d)
    except (IndexError, ValueError):
        layout = None
    if layout is None or not all(fits(tensors, layout, d, n) for fits in (_inputs_fit, _heads_fit, _mlps_fit)):
        raise NotCovered("its layers do more than one loop of descent and its prediction, or do them in another way")
    return layout


def writers(block: Block, bases: tuple[int, ...], register: int) -> list[Neuron]:
    """The neurons of the register's first coordinate. They read registers, of which the last is the constant 1."""
    places = {base: place for place, base in enumerate(bases)}
    return [
        (weight, tuple((places.get(channel, len(bases)), value) for channel, value in row))
        for weight, row in block.neurons(bases[register])
    ]


def _proposed(tensors: Tensors, d: int) -> Layout:
    schedule, blocks = tensors.schedule, tensors.blocks
    first, second, *_ = (layer for layer, block in enumerate(schedule) if blocks[block].heads)
    body, head = schedule[first:second], blocks[schedule[first]].heads[0]
    bases, ((output, _),) = [head.wq[0][0][0]], tensors.readout[0]
    for channel in sorted({channel for block in body for channel in blocks[block].written}):
        bases += [] if any(base <= channel < base + d for base in bases) else [channel]
    target = len(head.wo) - d
    return Layout(
        tuple(bases),
        bases.index(target),
        output,
        bases.index(output) if output in bases else None,
        schedule[0] if first else None,
        body[0],
        body[1:],
        (len(schedule) - first - 1) // len(body),
        schedule[-1],
        -head.wk[-1][0][1],
        head.wo[target][0][1],
    )


def _diagonal(first: int, count: int, value: Fraction = UNIT) -> Matrix:
    return tuple(((first + c, value),) for c in range(count))


def _inputs_fit(tensors: Tensors, layout: Layout, d: int, n: int) -> bool:
    written = {channel for block in (*layout.before, *layout.body) for channel in tensors.blocks[block].written}
    return (
        tensors.schedule == (*layout.before, *layout.body * layout.steps, layout.closing)
        and (tensors.embed, tensors.roles) == (_diagonal(0, d + 1), (0,) * n + (1,))
        and tensors.role_embed == (((d + 1, UNIT),), ((d + 1, UNIT), (d + 2, UNIT)))
        and tensors.readout == _diagonal(layout.output, 1)
        and min(*written, *layout.bases, layout.output) > d + 2
        and max(layout.bases) + d <= tensors.width
        and (layout.reused is not None or layout.output not in written)
    )


def _heads_fit(tensors: Tensors, layout: Layout, d: int, n: int) -> bool:
    state, closing, one = layout.bases[0], tensors.blocks[layout.closing], d + 1

    def gradient(sign: Fraction) -> Head:
        return Head(
            _diagonal(state, d, sign) + _diagonal(one, 1, sign) + _diagonal(one, 1),
            _diagonal(0, d) + _diagonal(d, 1, -UNIT) + _diagonal(d + 2, 1, -layout.mask),
            _diagonal(0, d),
            ((),) * layout.bases[layout.target] + _diagonal(0, d, sign * layout.gain),
        )

    def prediction(sign: Fraction) -> Head:
        wo = ((),) * layout.output + _diagonal(0, 1, sign)
        return Head(_diagonal(0, d, sign), _diagonal(state, d), _diagonal(one, 1), wo)

    return (
        tensors.blocks[layout.leading].heads == (gradient(UNIT), gradient(-UNIT))
        and closing.heads == (prediction(UNIT), prediction(-UNIT))
        and not row_of(closing.w2, layout.output)
    )


def _mlps_fit(tensors: Tensors, layout: Layout, d: int, n: int) -> bool:
    def alike(block: Block, bases: tuple[int, ...], width: int) -> bool:
        def placed(row: Row, c: int) -> Row:
            return tuple((bases[read] + c if read < len(bases) else d + 1, value) for read, value in row)

        return all(
            block.neurons(base + c) == [(weight, placed(row, c)) for weight, row in writers(block, bases, register)]
            for register, base in enumerate(bases)
            for c in range(width)
        )

    state = range(layout.bases[0], layout.bases[0] + d)
    return all(alike(tensors.blocks[block], layout.bases, d) for block in layout.body) and all(
        setup.written <= set(state) and all(alike(setup, (channel,), 1) for channel in state)
        for setup in (tensors.blocks[block] for block in layout.before)
    )
