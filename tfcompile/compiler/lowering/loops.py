"""A loop as rounds of whole layers, whose last changes the states and clears the temporaries."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from tfcompile.compiler.lowering.scope import Last, Scope
from tfcompile.ir import circuit as c
from tfcompile.ir import graph as g
from tfcompile.ir.constants import UNIT, ZERO, is_irrational
from tfcompile.ir.linear import Coefficient, Matrix, compose, single, zero
from tfcompile.kernel.analysis.descent import match
from tfcompile.kernel.analysis.feedback import feedback


@dataclass(frozen=True)
class _Update:
    """A state's next value: gain · outer(inside) + outside, or just `inside`."""

    state: g.State
    inside: g.Form
    outside: g.Form
    outer: g.Map | None = None
    gain: Coefficient = UNIT

    @staticmethod
    def of(state: g.State, form: g.Form, uses: Counter[g.Node]) -> _Update:
        moving = form.only(lambda atom: state.level in atom.free)
        if len(moving.terms) == 1:
            ((outer, gain),) = moving
            if isinstance(outer, g.Map) and uses[outer] == 1 and not isinstance(gain, Matrix):
                return _Update(state, outer.argument, form - moving, outer, gain)
        return _Update(state, form, zero(form.width))


def lower_loop(scope: Scope, loop: g.Loop) -> None:
    name, carried = scope.shared.printer.name(loop), []
    for index, start in enumerate(loop.starts):
        result = g.Result(loop, index)
        carried.append(scope.temporary(result, scope.shared.name(single(result)), scope.naming.name(result)))
        if start.terms:
            copy = scope.summed(start)
            scope.write(scope.earliest(copy), carried[-1], UNIT, copy, start)
    pool, pools = list[c.Register](), scope.pools and _may_need_pooling(loop)
    rounds, named = [], [len(scope.shared.namer.named)]
    for index, phase in enumerate(loop.phases, 1):
        site = name if len(loop.phases) == 1 else f"{name} phase {index}"
        site += f" in {scope.site}" if scope.site else ""
        body = type(scope)(scope.shared, scope, loop.level, site, pool)
        for state, register in zip(loop.states, carried, strict=True):
            body.held[single(state)] = register
        layers = _step(body, loop, index - 1, carried, pools)
        named.append(len(scope.shared.namer.named))
        rounds.append(c.Round(phase.count or scope.shared.counts.get(site, 1), layers, tuple(body.items), site))
    touched = c.Repeat(0, loop, tuple(carried), tuple(rounds)).touches
    time = max(scope.ready.get(register, 0) for register in touched)
    scope.items.append(repeat := c.Repeat(time + time % 2, loop, tuple(carried), tuple(rounds)))
    starts = itertools.accumulate((2 * part.count * part.layers for part in rounds), initial=repeat.time)
    for places, times in zip(itertools.pairwise(named), itertools.pairwise(starts), strict=True):
        scope.shared.namer.confine(range(*places), *times)
    for index, register in enumerate(carried):
        scope.ready[register] = repeat.end
        scope.held[single(g.Result(loop, index))] = register


def _step(scope: Scope, loop: g.Loop, index: int, carried: list[c.Register], pools: bool) -> int:
    """Every state changes in the body's last layer, whose MLP also clears the temporaries. Returns the layers."""
    scope.enter(loop, index)
    phase = loop.phases[index]
    uses = Counter(atom for form in phase.updates for atom in form.atoms)
    uses.update(atom for node in g.varying(phase.updates, loop.level) for form in node.operands for atom in form.atoms)
    updates = [
        _Update(state, form, zero(form.width)) if scope.named_in(form) else _Update.of(state, form, uses)
        for state, form in zip(loop.states, phase.updates, strict=True)
    ]
    last: list[Last] = []
    for update, register in zip(updates, carried, strict=True):
        watched = pools or any(update.state in other.inside.atoms for other in updates if other is not update)
        last += scope.into_state(register, _update(scope, update, register, uses, watched))
    last = _pooled(scope, loop, carried, last) if pools else last
    scope.note_names(loop)
    last += [(register, UNIT, c.Clear(), None) for register in scope.temporaries]
    ends = [item.end for item in scope.items] + [scope.earliest(piece) + piece.attends for _, _, piece, _ in last]
    mlp = max(ends, default=0) | 1
    for register, gain, piece, form in last:
        scope.write(mlp - piece.attends, register, gain, piece, form)
    return (mlp + 1) // 2


def _update(scope: Scope, update: _Update, register: c.Register, uses: Counter[g.Node], watched: bool) -> list[Last]:
    """Heads add straight into the state's register where they can: a·w + Δ is built as a·(w + Δ/a)."""
    keep: Any = ZERO if scope.named_in(update.inside) else update.inside.coefficient(update.state)
    added, own = zero(register.width), register
    if not isinstance(keep, Matrix) and keep != 0 and not is_irrational(keep) and not watched:
        added = update.inside.only(
            lambda atom: scope.level in atom.free and uses[atom] == 1 and scope.adds_directly(atom)
        )
    heads = [(compose(1 / keep, gain), scope.piece_of(atom), single(atom)) for atom, gain in added]
    if heads and (pool := _pool(scope, update.state, register, heads[0][1])) is not None:
        name, label = (names[register] for names in (scope.shared.namer.registers, scope.shared.namer.labels))
        own = scope.temporary(update.state, f"{name} before its MLP", f"{label} before its MLP")
        heads.append((UNIT, pool, g.form(update.state)))
    writes: list[Last] = [(own, *write) for write in heads]
    rest = update.inside - added - g.form(update.state).times(keep, register.width)
    if update.outer is not None:
        argument = single(own).times(keep, update.inside.width) + scope.read(rest)
        bank = c.Activation(update.outer.curve, argument, scope.site_of(update.outer))
        writes += [(register, UNIT, c.Clear(), None), (register, update.gain, bank, single(update.outer))]
        rest = update.outside
    elif keep != 1 or own is not register:
        writes.append((register, UNIT, c.Clear(), None))
        writes += [(register, keep, c.Activation(None, single(own), ""), single(update.state))] if keep != 0 else []
    return writes + ([(register, UNIT, scope.summed(rest), rest)] if rest.terms else [])


def _pool(scope: Scope, state: g.State, register: c.Register, beside: c.Piece) -> c.Synchronize | None:
    """Where the tokens' copies of a state would drift apart, and that matters, a step pools them."""
    products = (
        item.piece for item in scope.items if isinstance(item, c.Write) and isinstance(item.piece, c.HeadProduct)
    )
    mixed = any(register in product.sides[1].atoms for product in products)
    if not scope.shared.style.target.states_drift or not mixed or not isinstance(beside, c.Average):
        return None
    return _mean_of_copies(scope, state, register, beside.rows)


def _mean_of_copies(scope: Scope, state: g.State, register: c.Register, rows: g.Rows) -> c.Synchronize:
    site = f"the copies of {scope.shared.printer.name(state)} in {scope.site}"
    scope.shared.sites[site] = g.form(g.Mean(rows, g.ONE, g.form(state)))
    return c.Synchronize(rows, (c.Weight(UNIT, None, (), scope.read(g.ONE), site),), single(register))


def _may_need_pooling(loop: g.Loop) -> bool:
    """Where rows read the mean of the copies, no gradient pulls the copies together, and momentum may part them."""
    means = (node for node in g.varying(loop.phases[0].updates, loop.level) if isinstance(node, g.Mean))
    if not any(
        isinstance(node, g.Map | g.Product) and node.per_row
        for m in means
        for node in g.varying([m.weight], loop.level)
    ):
        return False
    if (loop.aim and loop.aim.constants) or all(match(loop, phase) is not None for phase in loop.phases):
        return False
    return feedback(loop) is not None


def _pooled(scope: Scope, loop: g.Loop, carried: list[c.Register], last: list[Last]) -> list[Last]:
    """Makes the step's neurons read the mean of each state's copies, which its first heads take."""
    writes = [item for item in scope.items if isinstance(item, c.Write)]
    rows = next((write.piece.rows for write in writes if isinstance(write.piece, c.Average)), None)
    if rows is None or not any(isinstance(write.piece, c.HeadProduct) for write in writes):
        return last
    means = {}
    for state, register in zip(loop.states, carried, strict=True):
        name, label = (names[register] for names in (scope.shared.namer.registers, scope.shared.namer.labels))
        means[register] = scope.temporary(state, f"{name}, pooled", f"{label}, pooled")
        scope.write(0, means[register], UNIT, _mean_of_copies(scope, state, register, rows), g.form(state))
        if not any(target is register and isinstance(piece, c.Clear) for target, _, piece, _ in last):
            copy = c.Activation(None, single(register), "")
            last = [*last, (register, UNIT, c.Clear(), None), (register, UNIT, copy, g.form(state))]

    def changed(piece: c.Piece) -> c.Piece:
        if not isinstance(piece, c.Activation):
            return piece
        return replace(piece, argument=piece.argument.substitute(lambda r: single(means.get(r, r))))

    scope.items[:] = [replace(i, piece=changed(i.piece)) if isinstance(i, c.Write) else i for i in scope.items]
    return [(target, gain, changed(piece), form) for target, gain, piece, form in last]
