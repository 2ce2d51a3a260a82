"""What a certificate says about enclosing each loop's fixed point."""

import functools
import json
import math
from collections.abc import Callable

from tfcompile.errors import Error
from tfcompile.format.certificate import Evidence
from tfcompile.format.checkpoint import Metadata
from tfcompile.ir import graph as g
from tfcompile.ir.enclosure import Enclosure, symbol_names
from tfcompile.ir.printer import Printer
from tfcompile.ir.program import Graph
from tfcompile.ir.storage import circuit_of

_last: dict[object, dict[g.Loop, Enclosure]] = {}  # a search for a counterexample checks one model many times


def enclosures(metadata: Metadata, certificate: Evidence, graph: Graph) -> Callable[[g.Loop], Enclosure | None]:
    if certificate.from_first_checker:
        derived = functools.cache(lambda: _derived(metadata, graph))
        return lambda loop: derived().get(loop)
    values, printer = {symbol.name: symbol.value for symbol in certificate.symbols}, Printer(graph)

    def stored(loop: g.Loop) -> Enclosure | None:
        factor, radius = symbol_names(printer.name(loop))
        return Enclosure(values[factor], values.get(radius, math.inf)) if factor in values else None

    return stored


def _derived(metadata: Metadata, graph: Graph) -> dict[g.Loop, Enclosure]:
    """The first checker stored none. If today's refuses the circuit, no fixed point can be enclosed."""
    from tfcompile.certificates import findings
    from tfcompile.kernel.analysis.setting import Setting
    from tfcompile.kernel.conclusions import analyse

    key = graph, metadata.assumptions, metadata.attention, json.dumps(metadata.circuit)
    if (found := _last.get(key)) is None:
        setting = Setting(graph, metadata.assumptions, "float64", metadata.target)
        setting.coarse = True
        try:
            with g.deep_recursion():
                found = findings.enclosures(analyse(setting, circuit_of(metadata, graph)))
        except Error:
            found = {}
        _last.clear()
        _last[key] = found
    return found
