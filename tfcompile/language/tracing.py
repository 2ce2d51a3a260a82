"""Calls a program once, on traced data, and collects the graph that it builds."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from tfcompile.errors import Error, InputError, ProgramError, Source
from tfcompile.ir import graph as g
from tfcompile.ir.choices import Choice, Test, exported
from tfcompile.ir.linear import single
from tfcompile.ir.program import Graph, Named
from tfcompile.language.context import ACTIVE, Trace, is_users, source_of
from tfcompile.language.data import Data
from tfcompile.language.values import Value, derived, lift

Program = Callable[..., Any]
CENTRED = "centred"


def is_centred(intercept: Any) -> bool:
    return isinstance(intercept, str) and intercept.lower() in (CENTRED, "centered")


def name_of(program: Program) -> str:
    return str(getattr(program, "__name__", type(program).__name__))


def parameters(program: Program, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """The program's keyword parameters, with the defaults of those not given."""
    if not callable(program):
        raise InputError(f"a program is a function of `data`, not {program!r}")
    if not isinstance(given, Mapping | None):
        raise InputError(f"params must be a dict of the program's parameters, not {given!r}")
    signature, given = inspect.signature(program), dict(given or {})
    try:
        bound = signature.bind(None, **given)
    except TypeError as error:
        known = ", ".join(list(signature.parameters)[1:]) or "none"
        raise InputError(f"{name_of(program)}: {error}", f"its parameters, after the data, are: {known}") from None
    defaults = {
        name: parameter.default
        for name, parameter in signature.parameters.items()
        if parameter.default is not parameter.empty and name not in bound.arguments
    }
    for name, value in given.items():
        declared = signature.parameters.get(name)
        if declared is None or not isinstance(declared.default, bool):
            continue
        centres = name == "intercept" or CENTRED in str(declared.annotation).lower()
        if not (centres and is_centred(value)) and value not in (0, 1):
            raise InputError(f"{name} must be true or false{f', or {CENTRED}' * centres}, not {value!r}")
    found = defaults | given
    return {name: found[name] for name in signature.parameters if name in found} | found


def trace_program(program: Program, params: Mapping[str, Any] | None, trace: Trace) -> Graph:
    """The graph as written: not yet in normal form, and with symbols for the step sizes in `trace.open_steps`."""
    parameters(program, params)
    data = Data(
        Value(single(g.Features(trace.d)), False),
        Value(single(g.Label(trace.k)), trace.k == 1, Source("", 0, "")),
        g.Rows(((0, trace.n, 1),)),
    )
    token = ACTIVE.set(trace)
    try:
        outputs = _outputs(program(data, **(params or {})))
        outputs += _decisions(outputs, trace)
    except Error as error:
        error.source = error.source or origin(error) or _definition(program)
        raise
    except MemoryError:
        raise
    except Exception as error:
        hint = "to take a function of a traced value, write tfc.apply(sympy.exp, value), say" * (
            "Value" in str(error).split(":")[-1]
        )
        raise ProgramError(f"{type(error).__name__}: {error}", hint, origin(error)) from error
    finally:
        ACTIVE.reset(token)
    return Graph(trace.d, trace.n, trace.k, outputs, trace.sources)


def origin(error: BaseException) -> Source | None:
    """The last line of the user's own code that an exception passed through."""
    frames = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if is_users(frame)]
    return source_of(*frames[-1]) if frames else None


def _definition(program: Program) -> Source | None:
    code = getattr(inspect.unwrap(program), "__code__", None)
    return code and Source(
        code.co_filename.replace("\\", "/").rpartition("/")[2], code.co_firstlineno, f"def {name_of(program)}"
    )


def _outputs(returned: Any) -> tuple[Named, ...]:
    named = dict(returned) if isinstance(returned, Mapping) else {"prediction": returned}
    if (
        named.get("prediction") is None
        or isinstance(returned, tuple)
        or not all(isinstance(name, str) for name in named)
    ):
        raise ProgramError("a program must return its prediction, or a dict of named outputs with a 'prediction'")
    for name in {"", "bound"} & named.keys():
        raise ProgramError(f"an output cannot be named {name!r}")
    outputs = []
    for name in sorted(named, key=lambda name: name != "prediction"):
        value = lift(named[name])
        if (read := derived(value.form, value.scalar, value).label_read) is not None:
            raise ProgramError(
                f"the output {name} uses the query's label, which is unknown",
                "use data.y only inside a mean over rows",
                read if read.line else None,
            )
        outputs.append(Named(name, value.form, value.scalar, value.columns))
    return tuple(outputs)


def _decisions(outputs: tuple[Named, ...], trace: Trace) -> tuple[Named, ...]:
    """The weights of each choice and the value of each test, outermost first, unless the program returns them."""
    named = {output.name: output for output in outputs}
    nodes = [node for node in g.walk(output.form for output in outputs) if isinstance(node, Choice | Test)]
    traced = {node: place for place, node in enumerate(trace.sources)}
    for node in sorted(nodes, key=lambda node: (len(node.guards), -traced.get(node, 0))):
        form = exported(node.value if isinstance(node, Test) else single(node))
        if all(output.form is not form for output in named.values()):
            stem = trace.titles.get(node, type(node).__name__.lower())
            name = next(name for name in (stem, *(f"{stem}_{i + 2}" for i in range(len(named)))) if name not in named)
            named[name] = Named(name, form, isinstance(node, Test))
    return tuple(named.values())[len(outputs) :]
