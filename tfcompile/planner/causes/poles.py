"""Tells a function that is undefined on its exact argument from one that only the argument's error carries too far."""

from tfcompile.errors import CertificationError, Source
from tfcompile.ir import graph as g
from tfcompile.kernel.analysis.ranges import Range, Ranges, ball
from tfcompile.kernel.analysis.setting import Setting
from tfcompile.planner.causes.growth import is_ruled, without_rule
from tfcompile.planner.causes.obstacles import Obstacle, has_finer_type


class _Wide(Ranges):
    """Every state and result of a loop is large, so that only a clip or an assumption keeps a value from a pole."""

    def unknown(self, node: g.Node) -> Range:
        return ball(self.derivation.constant(10**9))


def by_error(source: Source | None, setting: Setting) -> Obstacle | None:
    """For a function at `source` that has no enclosure on its computed argument. None if the exact one is at fault."""
    graph, ranges = setting.graph, _Wide(setting)
    curves = [node for node in graph.nodes if isinstance(node, g.Map) and node.curve.smooth != 0]
    curves = [node for node in curves if graph.sources.get(node) == source] or curves
    try:
        for node in curves:
            ranges.slopes(node)
    except CertificationError:
        return None
    place = "" if source is None else f" on line {source.line}"
    for loop in graph.loops:
        inside = g.walk([form for phase in loop.phases for form in phase.updates])
        if loop.steps != 1 and not is_ruled(loop) and any(loop.level in n.free and n in inside for n in curves):
            return without_rule(
                loop, f"the error outgrows the range in which the function{place} can be bounded", graph
            )
    cause = "this function is smooth on its exact argument, but cannot be bounded within that argument's error"
    hint = "assume the argument further from the function's pole, or narrow the other assumptions"
    return Obstacle(cause, hint + ", or use float64" * has_finer_type(setting), source) if curves else None
