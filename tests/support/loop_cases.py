"""A small loop for each rule of the kernel, and edits of its graph and its circuit."""

from dataclasses import dataclass, replace

import sympy

import tfcompile as tfc
from tfcompile.compiler import momentum, optimize
from tfcompile.compiler.job import Job
from tfcompile.compiler.lower import lower
from tfcompile.compiler.normalize import normalize
from tfcompile.compiler.style import Style
from tfcompile.ir import graph as g
from tfcompile.ir.circuit import Circuit, Register, Repeat, descend
from tfcompile.ir.estimates import ConsensusPoint
from tfcompile.ir.matrices import MatrixProduct
from tfcompile.ir.plan import Invariant, Plan, RuleTag
from tfcompile.ir.program import Graph
from tfcompile.ir.rewriting import rewritten
from tfcompile.kernel.analysis.proximal import proximal
from tfcompile.kernel.conclusions import analyse
from tfcompile.kernel.logic.arithmetic import precise
from tfcompile.kernel.rules.fista import momenta
from tfcompile.language.context import Trace
from tfcompile.language.tracing import trace_program
from tfcompile.planner.invariants import imagined, settle

STYLE, ROWS = Style("float64"), g.Rows(((0, 4, 1),))
DECODER = Style("float64", kind="decoder")


@dataclass(frozen=True)
class Recipe:
    """Descent on a loss with this `slope`. `method` says what runs in its place, if anything."""

    tag: RuleTag
    method: str = "plain"
    eta: float = 0.5
    lam: float = 0
    l1: float = 0
    shift: float = 0  # of the labels
    slope: object = lambda residual: residual
    steps: int | None = None
    spectrum: tuple = (0.25, 1)
    w_norm: float | None = 2
    factor: object = 1  # on the step size, with momentum
    in_branch: bool = False
    mixes: bool = False  # whether a token reads other tokens' copies of the state
    assumes: bool = False
    whitening: float = 0  # the step size of the features that a kernel reads

    @property
    def assumptions(self):
        return tfc.Assumptions(d=2, n=4, x_norm=1, y_abs=1, spectrum=self.spectrum, w_norm=self.w_norm)

    def program(self, data):
        def gradient(w):
            scores = tfc.assume(data.x @ w, -9, 9) if self.assumes else data.x @ w
            residual = scores - data.y - self.shift
            # Neurons take a smooth curve, so heads must first form the scores from the mean of the copies.
            return data.mean((self.slope(residual) + (tfc.apply(sympy.tanh, scores) / 4 if self.mixes else 0)) * data.x)

        def step(w):
            w = w - self.eta * (gradient(w) + self.lam * w)
            return tfc.relu(w - self.l1) - tfc.relu(-w - self.l1) if self.l1 else w

        def heavy_ball(w, m):
            m = m / 4 - (gradient(w) + self.lam * w) / 2
            return w + m, m

        def smooth(x, f):
            return f + self.eta * (data.attend(x, x, data.y - f) - self.lam * f)

        def whiten(x, f):
            return x - self.whitening * data.attend(x, x, x), smooth(x, f)

        if self.method == "kernel":
            if self.whitening:
                f = tfc.iterate(whiten, (data.x, 0.125), steps=self.steps)[1]
            else:
                f = tfc.iterate(lambda f: smooth(data.x, f), 0.125, steps=self.steps)
            return tfc.when(data.mean(data.y), f, 0) if self.in_branch else f
        start = tfc.zeros(2) + 0.125
        if self.method == "heavy ball":
            w = tfc.iterate(heavy_ball, (start, 0 * start), steps=self.steps)[0]
        elif self.method == "stand-in":
            w = tfc.stands_for(tfc.iterate(heavy_ball, (0 * start, 0 * start), steps=6)[0], tfc.iterate(step))
        else:
            w = tfc.iterate(step, start, steps=self.steps)
        return tfc.when(data.mean(data.y), data.x @ w, 0) if self.in_branch else data.x @ w

    def graph(self):
        graph = normalize(trace_program(lambda data: self.program(data), None, Trace(2, 4, 1)), {})[0]
        if self.method in ("squaring", "powers"):
            style = DECODER if self.method == "powers" else STYLE
            return optimize._Rewriter(graph, Job(self.assumptions, style), 1e-3, 3).graph
        return rewritten(graph, self._with_momentum) if self.method in ("momentum", "FISTA") else graph

    def _with_momentum(self, node):
        if not isinstance(node, g.Result):
            return node
        source, factor, beta = node.loop, sympy.S(self.factor), sympy.Rational(3, 5)
        step, states, starts = proximal(source), momentum.states_of(source), source.starts * 2
        if self.method == "FISTA":
            phases = tuple(g.Phase(1, momentum.updates_of(step, factor, b, None)) for b in momenta(4))
            loop = g.Loop(states, starts, phases, None, None, g.Aim(0, node, (factor,)))
            return ConsensusPoint(g.form(g.Result(loop, 0)), ROWS)
        phase = g.Phase(None, momentum.updates_of(step, factor, beta, ROWS if self.mixes else None))
        return g.Result(g.Loop(states, starts, (phase,), None, None, g.Aim(0, node, (factor, beta))), 0)

    def case(self, **changes):
        """With a rough plan, which is enough for a refusal that comes before the conditions are tested."""
        recipe = replace(self, **changes)
        return lowered(recipe.graph(), recipe.assumptions, recipe.tag)


@precise
def lowered(graph, assumptions, *tags):
    """The last tag serves all later rounds. Only a decoder multiplies matrices."""
    style = DECODER if any(isinstance(node, MatrixProduct) for node in graph.nodes) else STYLE
    rounds = [
        (item, part)
        for item in descend(lower(graph, {}, style).body)
        if isinstance(item, Repeat)
        for part in item.rounds
    ]
    counts = {part.site: 4 for item, part in rounds if item.loop.endless}
    invariants = {part.site: Invariant(tags[min(i, len(tags) - 1)], 8.0, 1e6) for i, (_, part) in enumerate(rounds)}
    return Case(graph, assumptions, replace(lower(graph, counts, style), plan=Plan({}, {}, invariants)))


@dataclass(frozen=True)
class Case:
    graph: Graph
    assumptions: tfc.Assumptions
    circuit: Circuit

    @property
    def repeat(self):
        return next(item for item in self.circuit.body if isinstance(item, Repeat))

    def setting(self):
        return Job(self.assumptions, DECODER if self.circuit.positions else STYLE).setting(self.graph)

    @precise
    def settled(self):
        """With a plan that meets every condition."""
        return replace(self, circuit=settle(self.setting, self.circuit, imagined({}))[0])

    @precise
    def check(self):
        analysis = analyse(self.setting(), self.circuit, imagined({}))
        analysis.setting.derivation.check_conditions()
        return analysis

    def with_circuit(self, **changes):
        return replace(self, circuit=replace(self.circuit, **changes))

    def with_register(self, width):
        """And that new register."""
        register = Register(len(self.circuit.registers), width, False)
        return self.with_circuit(
            registers=(*self.circuit.registers, register), names=(*self.circuit.names, "extra")
        ), register

    def with_repeat(self, new):
        """What follows the loop moves to its new end."""
        old = self.repeat
        later = (
            replace(item, time=item.time + new.end - old.end) if item.time >= old.end else item
            for item in self.circuit.body
        )
        return self.with_circuit(body=tuple(new if item is old else item for item in later))

    def with_step(self, *items, layers=0):
        """With more items in the first round's step."""
        first, *others = self.repeat.rounds
        first = replace(first, body=(*first.body, *items), layers=first.layers + layers)
        return self.with_repeat(replace(self.repeat, rounds=(first, *others)))

    def with_loop(self, **changes):
        """The graph's loop changes, and the circuit's writes do not."""
        old, new = self.repeat.loop, self.repeat.loop.changed(**changes)
        graph = rewritten(
            self.graph,
            lambda node: g.Result(new, node.index) if isinstance(node, g.Result) and node.loop is old else node,
        )
        return replace(self.with_repeat(replace(self.repeat, loop=new)), graph=graph)

    def with_invariants(self, **changes):
        invariants = {site: replace(invariant, **changes) for site, invariant in self.circuit.plan.invariants.items()}
        return self.with_circuit(plan=replace(self.circuit.plan, invariants=invariants))

    def assuming(self, **changes):
        return replace(self, assumptions=replace(self.assumptions, **changes))
