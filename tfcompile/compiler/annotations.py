"""Moves the assumptions and names that a program puts on values to their places beside the normal form."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tfcompile.errors import ProgramError
from tfcompile.ir import graph as g
from tfcompile.ir.program import Assumed, Graph, Place


def annotated(normal: Graph, raw: Graph, forms: Mapping[g.Node, g.Form], loops: Mapping[g.Loop, g.Loop]) -> Graph:
    """`forms` and `loops` say what became of the raw graph's nodes."""
    assumed: dict[tuple[Place, bool], Assumed] = {}
    names, live = [], set(normal.nodes)
    for note, place in _notes(raw, forms, loops):
        if note.name is not None:
            names += [(note.name, place)] * (place.loop is None or place.loop in live)
            continue
        new = Assumed(place, note.low, note.high, note.labelled, raw.sources.get(note))
        assumed[place, note.labelled] = _both(assumed.get((place, note.labelled), new), new)
    return replace(normal, assumed=tuple(assumed.values()), names=tuple(dict.fromkeys(names)))


def _notes(
    raw: Graph, forms: Mapping[g.Node, g.Form], loops: Mapping[g.Loop, g.Loop]
) -> Iterator[tuple[g.Note, Place]]:
    notes = [node for node in raw.nodes if isinstance(node, g.Note)]
    yield from ((note, Place(forms[note])) for note in notes if not g.free(forms[note]))
    for loop in raw.loops if any(note.free for note in notes) else ():
        normal, done = loops[loop], 0
        for phase in loop.phases:
            for node in g.varying(phase.updates, loop.level):
                if isinstance(node, g.Note) and max(g.free(forms[node]), default=None) == loop.level:
                    yield node, Place(forms[node], normal, _phase_at(normal, done))
            done += phase.count or 0


def _phase_at(loop: g.Loop, step: int) -> int:
    for index, phase in enumerate(loop.phases[:-1]):
        if (step := step - (phase.count or 0)) < 0:
            return index
    return len(loop.phases) - 1


def _both(old: Assumed, new: Assumed) -> Assumed:
    low = max((end for end in (old.low, new.low) if end is not None), default=None)
    high = min((end for end in (old.high, new.high) if end is not None), default=None)
    if low is not None and high is not None and low > high:
        what = "losses require labels" if new.labelled else "assumptions put one value"
        raise ProgramError(f"the program's {what} in ranges that do not overlap", source=new.source)
    return replace(old, low=low, high=high)
