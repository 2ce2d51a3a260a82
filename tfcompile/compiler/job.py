"""What a graph is compiled for: the data's assumptions, and the style of the model."""

import functools
from dataclasses import dataclass, replace

from tfcompile.compiler.emit_llama import most_layers
from tfcompile.compiler.lower import lower
from tfcompile.compiler.style import Style
from tfcompile.format.assumptions import Assumptions
from tfcompile.ir.program import Graph
from tfcompile.kernel.analysis.setting import Setting
from tfcompile.planner.search import Problem


@dataclass(frozen=True)
class Job:
    """All that the passes know besides the graph. It stays the same while the graph is rewritten."""

    assumptions: Assumptions
    style: Style
    fista: bool = True  # whether optimizing may use it; each of its steps has weights of its own to compile

    def setting(self, graph: Graph) -> Setting:
        """Start a new analysis of the graph under the assumptions."""
        return Setting(graph, self.assumptions, self.style.dtype, self.style.target.spec)

    def problem(self, graph: Graph) -> Problem:
        """Give the planner its means to analyse the graph and to lower it."""
        lowered = functools.lru_cache(maxsize=4)(lambda counts: lower(graph, dict(counts), self.style))
        problem = Problem(lambda: self.setting(graph), lambda counts: lowered(frozenset(counts.items())))
        if not self.style.target.spec.llama:
            return problem
        return replace(
            problem, most_layers=functools.cache(lambda: most_layers(problem.lower({}), graph.n, self.style))
        )
