"""Recognizes a loop that keeps a whole matrix R in its state and squares it, as a decoder does.

R starts as c·I − η·Σ. Each step is R ← R·R and w ← w + R·w, so k steps do the work of 2ᵏ steps of descent.
"""

from tfcompile.ir import graph as g
from tfcompile.ir.constants import UNIT
from tfcompile.ir.linear import entries
from tfcompile.ir.matrices import MatrixProduct, diagonal, gram
from tfcompile.kernel.analysis.affine import solution
from tfcompile.kernel.analysis.squarings import Squaring


def steps_of(states: tuple[g.State, ...]) -> tuple[g.Form, g.Form]:
    """The updates of R and w."""
    r, w = map(g.form, states)
    return g.form(MatrixProduct(r, r)), w + g.form(MatrixProduct(r, w))


def powers(loop: g.Loop) -> Squaring | None:
    """The numbers of the first matrix, if the loop has exactly this form and stands for a ridge solution."""
    aim, widths = loop.aim, [state.width for state in loop.states]
    if (
        aim is None
        or aim.index != 1
        or len(widths) != 2
        or widths != [widths[1] ** 2, widths[1]]
        or loop.states[0].per_row
    ):
        return None
    if loop.endless or [phase.updates for phase in loop.phases] != [steps_of(loop.states)]:
        return None
    if (solved := solution(aim.target)) is None or solved.fit[0].width != widths[1]:
        return None
    c = next(iter(entries(loop.starts[0].coefficient(g.One()), 1)))[2]
    eta = (diagonal(c, widths[1]) - loop.starts[0]).ratio(gram(*solved.fit))
    return None if eta is None else Squaring(*solved.fit, eta, UNIT, (c,), (), right_side=loop.starts[1])
