"""`select` and `when`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tfcompile.ir import graph as g
from tfcompile.ir.choices import Blend, Branch, Choice, Given, Test, When
from tfcompile.ir.estimates import ConsensusPoint
from tfcompile.ir.rewriting import Rebuilder
from tfcompile.language.context import current, fail
from tfcompile.language.operations import at_least_zero
from tfcompile.language.values import Value, lift, operation


def select(candidates: Iterable[Any], by: Iterable[Any], margin: float = 0.01, name: str | None = None) -> Any:
    """The candidate whose loss in `by` is least; where others are within `margin` of it, a convex blend of those.

    Candidates are values or dicts of outputs. The weights become the output `name`, by default "choice".
    """
    candidates, losses = _listed("the candidates", candidates), _listed("the losses in `by`", by)
    if not candidates or len(candidates) != len(losses):
        fail(f"tfc.select needs candidates and a loss for each, and has {len(candidates)} and {len(losses)}")
    scores = [_settled(lift(loss), "a candidate's loss") for loss in losses]
    choice = Choice(tuple(score.form for score in scores), at_least_zero("the margin", margin, strictly=True))
    weights = operation(choice, False, *scores)
    _title(choice, name)

    def blend(values: list[Value]) -> Value:
        if any(g.free(value.form) for value in values):
            return lift(sum(weight * value for weight, value in zip(weights, values, strict=True)))
        node = Blend(weights.form, tuple(value.form for value in values))
        return operation(node, values[0].scalar, *values).shaped_as(values[0])

    return _each(candidates, lambda columns: list(map(blend, columns)))


def when(test: Any, then: Any, otherwise: Any, name: str | None = None) -> Any:
    """`then` where the test is 1 or more, and `otherwise` where it is 0 or less. Between, a blend without a guarantee.

    The branches are values or dicts of outputs. The test becomes the output `name`, by default "test".
    """
    value = _settled(lift(int(test) if isinstance(test, bool) else test), "a test")
    if (known := value.constants()) is not None and not known[0].free_symbols:
        if 0 < known[0] < 1:
            fail(f"the test is the constant {float(known[0]):g}, which picks neither branch")
        return _each([then, otherwise], lambda columns: [column[int(bool(known[0] <= 0))] for column in columns])
    node = Test(value.form)
    current().record(node)
    _title(node, name)

    def merge(columns: list[list[Value]]) -> list[Value]:
        sides = [[column[side].form for column in columns] for side in (0, 1)]
        if any(g.free(form) for forms in sides for form in forms):
            fail("a branch cannot read the state of a loop around tfc.when", "put a whole loop in each branch")
        common = {*g.walk([value.form])} | ({*g.walk(sides[0])} & {*g.walk(sides[1])})
        first, second = (_inside(Branch(node, side == 0), sides[side], common) for side in (0, 1))
        return [
            operation(When(node, a, b), column[0].scalar, *column).shaped_as(column[0])
            for a, b, column in zip(first, second, columns, strict=True)
        ]

    return _each([then, otherwise], merge)


def _inside(branch: Branch, forms: list[g.Form], common: set[g.Node]) -> list[g.Form]:
    """The branch gets its own view of the data, and of the costly results that are computed whatever the test says."""
    # A loop that stands for another, or is at its minimum, is checked against that loop as it stands.
    linked = [node.aim.target for node in g.walk(forms) if isinstance(node, g.Loop) and node.aim]
    common = common - {
        *linked,
        *(atom for node in g.walk(forms) if isinstance(node, ConsensusPoint) for atom in node.children),
    }
    entries: list[g.Node] = [
        node
        for node in g.walk(forms)
        if isinstance(node, g.Features | g.Label)
        or (node in common and isinstance(node, g.Result | Choice | Blend | When) and not (node.guards or node.free))
    ]
    # A test on constants alone would else lie outside the branch, with its own branches inside.
    for test in (node for node in g.walk(forms) if isinstance(node, Test)):
        if {*g.walk([test.value])}.isdisjoint(entries):
            entries += [atom for atom in test.value.atoms if not (isinstance(atom, g.One) or atom.guards)]
    forms = (rebuild := Rebuilder({node: g.form(Given(g.form(node), branch)) for node in entries}))(forms)
    current().inherit(rebuild.built)
    return forms


def _listed(what: str, values: Any) -> list[Any]:
    if (
        isinstance(values, Mapping | str)
        or (isinstance(values, Value) and values.scalar)
        or not hasattr(values, "__iter__")
    ):
        fail(f"{what} must be a list, not {values!r}")
    return list(values)


def _settled(value: Value, what: str) -> Value:
    if value.form.per_row or not value.scalar:
        fail(f"{what} must be one number for the data set, not {value!r}", "take a mean over rows")
    if g.free(value.form):
        fail(f"{what} cannot depend on the state of a loop around it", "choose before the loop, or after it")
    return value


def _title(node: g.Node, name: str | None) -> None:
    if name is not None:
        if not isinstance(name, str) or name in ("", "bound", "prediction"):
            fail(f"an output cannot be named {name!r}")
        if current().titles.setdefault(node, name) != name:
            fail(f"this choice or test is already named {current().titles[node]!r}")


def _each(options: list[Any], combine: Callable[[list[list[Value]]], list[Value]]) -> Any:
    """Combines each output that all options have in one shape. A bare value stands for a prediction."""
    named = [option if isinstance(option, Mapping) else {"prediction": option} for option in options]
    columns = {key: [lift(option[key]) for option in named] for key in named[0] if all(key in o for o in named)}
    for key, values in list(columns.items()):
        if len({value.shape for value in values}) > 1:
            if key == "prediction" or len(columns) == 1:
                fail(f"the values to pick from must have one shape, and are {', '.join(map(repr, values))}")
            del columns[key]
    if not columns:
        fail("the values to pick from have no output in common")
    results = dict(zip(columns, combine(list(columns.values())), strict=True))
    return results if any(isinstance(option, Mapping) for option in options) else results["prediction"]
