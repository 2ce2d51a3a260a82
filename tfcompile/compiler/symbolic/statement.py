"""A derivation in symbols as a theorem. It is stated in real arithmetic, and long parts get names."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import sympy
from sympy import Expr

from tfcompile.certificates import findings
from tfcompile.certificates.evidence import claimed
from tfcompile.certificates.steps import support
from tfcompile.certificates.theorem import Sentence, Theorem, joined
from tfcompile.compiler import sizes
from tfcompile.compiler.symbolic.definitions import Definitions, public, rewriter
from tfcompile.compiler.symbolic.depth import AtDecay, depth
from tfcompile.compiler.symbolic.derived import APPROXIMATION, CHECK_CONSTANTS, Derived
from tfcompile.compiler.symbolic.descents import Descent, descents
from tfcompile.compiler.symbolic.expansion import Expansion
from tfcompile.compiler.symbolic.formulas import TOLERANCE, meanings
from tfcompile.compiler.symbolic.hypotheses import Words
from tfcompile.compiler.symbolic.measures import Measures, loosened, measures
from tfcompile.compiler.symbolic.samples import unused
from tfcompile.ir.constants import UNIT, ZERO
from tfcompile.ir.typeset import spellings
from tfcompile.kernel.conclusions import Conclusion
from tfcompile.kernel.logic import Demand, lemmas
from tfcompile.kernel.logic.arithmetic import rounded_up
from tfcompile.kernel.rules.kernel import KERNEL
from tfcompile.kernel.rules.powers import POWERS
from tfcompile.kernel.rules.squaring import SQUARING

_LONGEST = 24  # operations in a formula that gets no name
_INLINED = 200  # operations up to which the weight norm's named parts are written out
_RELATIVE = "The iterates' norms exceed the bounds on the exact ones by at most the factor {}."
_RESIDUAL = (
    "Let $T$ be that step, of size $η$, and $w$ the transformer's own weights, from a solver that is not analyzed. "
    "The transformer outputs the right side below, summed over all checked values, as “bound”."
)
_SQUARES = SQUARING.name, POWERS.name
_O = sympy.Function("O")


def theorem(derived: Derived, found: Conclusion, title: str, exact: bool, theirs: Mapping[Expr, Expr]) -> Theorem:
    """`derived` is in real arithmetic. Unless `exact`, a remark says that rounding adds to the bound."""
    theirs = _told_apart(theirs)
    writer = _Writer(derived, found)
    drafted = writer.drafted(title, exact)
    parts = {part.name: getattr(drafted, part.name) for part in fields(drafted) if part.name != "title"}
    used = writer.definitions.behind(f for each in parts.values() for sentence in each for f in sentence.formulas())
    change = rewriter(public(used, theirs))
    return Theorem(title, *(tuple(sentence.changed(change) for sentence in each) for each in parts.values()))


def _told_apart(theirs: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
    """Of two symbols that would print as one letter, such as lam and lambda, the second gets a number."""
    names, taken = dict[Expr, Expr](), set[str]()
    for own in sorted(set(theirs.values()), key=str):
        others = {other.name for other in theirs.values() if other != own}
        names[own] = sympy.Symbol(unused(own.name, taken | others)) if own.name in taken else own
        taken |= spellings(names[own].name)
    return {ours: names[own] for ours, own in theirs.items()}


def of_model(words: Words, found: Conclusion, title: str, sizes: Measures) -> Theorem:
    """With the numbers of a compiled model, whose checker's analysis `words` has."""
    claim, left = words.claim(found)
    bound = Sentence(f"${left} ≤ {{}}$", sympy.Float(repr(claimed(found.bound)), 10))
    if found.by_residual:
        bound, claim = (
            Sentence(f"${left} ≤ b$"),
            [*claim, Sentence("Let $b$ be its output “bound”, and all be finite.")],
        )
    then = Sentence("Then, in {},", words.setting.dtype)
    norm = sympy.Float(repr(rounded_up(float(sizes.weight_norm), 4)), 4)
    size = _sized(sizes._replace(weight_norm=norm))
    return Theorem(title, words.opening(), tuple(words.hypotheses()), (*claim, then), (bound,), (size,))


def _sized(size: Measures) -> Sentence:
    return Sentence(
        "The transformer has {} layers of {} channels, with at most {} heads and {} neurons in a layer. "
        "Its weight norm, as Bai et al. define it, is at most {}.",
        *(size.layers, size.width, size.heads, size.neurons, size.weight_norm),
    )


def _merged(derived: Derived) -> tuple[list[Descent], dict[Expr, Expr]]:
    """Loops with one rule and one curvature share a step size and a length. Returns one of each, and the changes."""
    kinds: dict[Any, Descent] = {}
    changes: dict[Expr, Expr] = {}
    for new in descents(derived):
        size = None if new.is_open else new.eta
        first = kinds.setdefault((new.run.rule.name, new.least, new.most, size, new.length is None), new)
        changes |= {new.eta: first.eta} if new.is_open else {}
        changes |= {new.length: first.length} if new.length is not None else {}
    return list(kinds.values()), changes


class _Writer:
    def __init__(self, derived: Derived, found: Conclusion) -> None:
        self.derived, self.found, self.words = derived, found, Words(derived.analysis, derived.traced)
        self.setting, self.definitions = derived.analysis.setting, Definitions("A", _LONGEST)
        self.descents, shared = _merged(derived)
        factors = {run.factor: "rho" for run in derived.analysis.execution.loops if run.factor and run.factor.lemma}
        self.radii = AtDecay(Expansion(derived, self.definitions, shared, factors), UNIT).choose(Demand.RADIUS)
        first = {formula: symbol for symbol, formula in reversed(self.radii.items())}
        shared |= {symbol: first[formula] for symbol, formula in self.radii.items()}  # equal radii get one name
        self.real = Expansion(derived, self.definitions, shared, factors)
        self.peak, self.masks = AtDecay(self.real, UNIT), self.real.choose(Demand.MASK)

    def drafted(self, title: str, exact: bool) -> Theorem:
        claim, left = self.words.claim(self.found)
        inequality = [Sentence(f"${left} ≤ {{}}$", self.real.of(self.found.bound))]
        if self.found.by_residual:
            inequality = [Sentence(f"${left} ≤ {{}}·‖T(w) − w‖₁ + {{}}$", *list(CHECK_CONSTANTS)[1:])]
            claim.append(Sentence(_RESIDUAL))
        inequality += [Sentence("${}$", condition) for condition in self._conditions()]
        size, corollary = self._sizes(), list(self._corollary())
        shown = [formula for each in (*inequality, size, *corollary) for formula in each.formulas()]
        explanations = [*self._step_sizes(), *self._explained(shown), size]
        remark = "Rounding in {} adds to the bound, and a compiled model's certificate includes it."
        explanations += [Sentence(remark, self.derived.style.dtype)] * (not exact)
        return Theorem(
            title,
            self.words.opening(),
            tuple(self.words.hypotheses()),
            (*claim, Sentence("Then, in real arithmetic,")),
            tuple(inequality),
            tuple(explanations),
            tuple(corollary),
            tuple(self._proof()),
        )

    def _conditions(self) -> list[Any]:
        """Without those that hold by the choice of a radius or a mask, or by the signs of the symbols."""

        def is_open(needed: Any) -> bool:
            tabled = APPROXIMATION in self.definitions.behind([self.real.of(needed.small)])
            return needed.large.constant not in self.masks and (needed.large.constant not in self.radii or tabled)

        conditions = self.real.conditions(self.found.bound, filter(is_open, self.real.requirements))
        inlined = rewriter({}, self.real.fractions)
        return [c for c in conditions if isinstance(c, sympy.Eq) or not _is_obvious(inlined(c))]

    def _sizes(self) -> Sentence:
        size = measures(self.real)
        counts = {self.setting.n.constant, self.setting.d.constant, sizes.FEWEST_ROWS}
        named = [symbol for symbol in self.definitions.behind([size.weight_norm]) if symbol in self.definitions]
        parts = {symbol: self.definitions[symbol] for symbol in named if symbol.name == "A"}
        accelerated = (run.factor for run in self.derived.analysis.execution.loops if run.loop.aim and run.factor)
        fractions = {*self.real.fractions, *map(self.real.of, accelerated)}
        norm = rewriter({}, self.masks | parts)(size.weight_norm)
        if self.definitions.length(norm) > _INLINED * len(self.masks):
            norm = rewriter({}, self.masks)(size.weight_norm)
        return _sized(size._replace(weight_norm=loosened(norm, counts, fractions)))

    def _kappa(self, descent: Descent) -> Expr | None:
        return self.definitions.named("kappa", descent.most / descent.least) if descent.is_strongly_convex else None

    def _step_sizes(self) -> Iterator[Sentence]:
        for descent in self.descents:
            default, kappa = descent.default, self._kappa(descent)
            does = Sentence("takes {}steps", "" if descent.length is None else Sentence("{} ", descent.length))
            if descent.run.rule.name in _SQUARES:
                times = "again and again" if descent.length is None else Sentence("{} times", descent.length)
                does = Sentence("squares {} the matrix of a descent step", times)
            yield Sentence(
                "{} {} of size {}{}.{}",
                "The loop" if len(findings.outcomes(self.derived.analysis)) == 1 else "A loop",
                does,
                descent.eta,
                "" if default is None else Sentence(", by default ${} = {}$", descent.eta, default),
                ""
                if kappa is None
                else Sentence(" Its condition number is ${} = {}$.", kappa, self.definitions[kappa]),
            )

    def _explained(self, shown: list[Any]) -> Iterator[Sentence]:
        used, numeric = self.definitions.behind(shown), meanings(self.derived)
        defined = [symbol for symbol in used if symbol in self.definitions and symbol.name != "kappa"]
        groups: dict[str, list[Sentence]] = {}
        for symbol in defined:
            role = "The iterates stay in a ball of radius {}." if symbol in self.radii else "Here {}."
            role = "Each step multiplies an error by at most {}." if symbol.name == "rho" else role
            role = "The momentum is (1 − q)/(1 + q), for {}." if symbol.name == "q" else role
            role = self._role_of_factor(symbol) or role
            role = _RELATIVE if symbol in self._relative_radii() else role
            groups.setdefault(role, []).append(Sentence("${} = {}$", symbol, self.definitions[symbol]))
        yield from (Sentence(role, joined(equations)) for role, equations in groups.items())
        if APPROXIMATION in used:
            words = "Each smooth function becomes a sum of ReLUs, a table, that errs by any given ${} > 0$ at most."
            yield Sentence(words, APPROXIMATION)
        balls = {r.large.constant for r in self.setting.derivation.requirements if r.kind is Demand.RADIUS}
        for symbol in (symbol for symbol in used if symbol in balls and symbol not in defined):
            words = "The radius {} of the ball that holds the iterates may be any that meets the conditions."
            yield Sentence(_RELATIVE if symbol in self._relative_radii() else words, symbol)
        if others := [s for s in used if s in numeric and s not in defined and s not in balls]:
            listed = joined([Sentence("{} ({})", s, self.words.of(numeric[s])) for s in others])
            yield Sentence("From the hypotheses, a compile computes {}.", listed)

    def _relative_radii(self) -> set[Expr]:
        """Those of the rule for kernels, which have no unit."""
        sites = {run.site for run in self.derived.analysis.execution.loops if run.rule is KERNEL}
        needs = (r for r in self.setting.derivation.requirements if r.kind is Demand.RADIUS and r.site in sites)
        return {needed.large.constant for needed in needs}

    def _role_of_factor(self, symbol: Expr) -> str | None:
        runs = [
            run for run in self.derived.analysis.execution.loops if run.factor and self.real.of(run.factor) == symbol
        ]
        if any(run.rule.name in _SQUARES for run in runs):
            return "The matrix starts with a norm of at most {}."
        if any(run.rule is KERNEL for run in runs):
            return "Each step multiplies the root mean square of an error over the rows by at most {}."
        return "A Lyapunov function falls in each step by the factor {}." if any(run.loop.aim for run in runs) else None

    def _corollary(self) -> Iterator[Sentence]:
        bound, tabled = self.real.of(self.found.bound), APPROXIMATION in self.setting.derivation.sites
        if (solved := depth(self.peak, TOLERANCE)) is None:
            if not self.derived.lengths:
                fixed = "The program fixes its steps, so the depth is {} for every tolerance."
                yield Sentence(fixed, measures(self.real).layers)
                yield from [Sentence("A smaller {} costs only heads or neurons.", APPROXIMATION)] * tabled
            return
        steps = joined([Sentence("${} = {}$", *pair) for pair in solved.steps.items()])
        left = AtDecay(self.real, ZERO).of(self.found.bound)
        limit = (
            Sentence(", as {} goes to 0", APPROXIMATION) if APPROXIMATION in self.definitions.behind([bound]) else ""
        )
        yield Sentence(
            "For a tolerance ${} > 0$, take {}. Then the bound is at most {}{}.",
            TOLERANCE,
            steps,
            solved.spent + left,
            limit,
        )
        orders = [self._order(length, lemma, solved.shrink) for length, lemma in solved.lemmas.items()]
        counted = [count for count in self.derived.traced.counts.values() if count not in self.derived.lengths.values()]
        if orders and not any(loop.free for loop in self.setting.graph.loops):  # nested loops multiply
            default = any(descent.default is not None for descent in self.descents)
            opening = "At the default step size, the depth is {}." if default else "The depth is {}."
            yield Sentence(opening, _O(sympy.Add(*dict.fromkeys([*orders, *counted]), evaluate=False)))

    def _order(self, length: Expr, lemma: Any, shrink: Expr) -> Expr:
        """Of one loop's steps. Each default step size makes 1/ln(1/ρ) of the order of κ, or of √κ with momentum."""
        ratio = shrink.as_coeff_Mul()[1]
        if lemma in (lemmas.OBJECTIVE_GAP, lemmas.FISTA_GAP):
            defaults = {d.eta: d.default for d in self.descents if d.default is not None}
            ratio = ratio.xreplace(defaults).as_coeff_Mul()[1]
            return ratio if lemma is lemmas.OBJECTIVE_GAP else sympy.sqrt(ratio)
        loop = next(loop for loop, own in self.derived.lengths.items() if own == length)
        run = next(run for run in self.derived.analysis.execution.loops if run.loop is loop and run.factor)
        assert run.factor is not None
        descent = next((d for d in self.descents if d.length == length and d.default is not None), None)
        kappa = self._kappa(descent) if descent and run.factor.lemma else None
        rate = 1 / (1 - self.real.of(run.factor)) if kappa is None else kappa
        rate = sympy.sqrt(kappa) if kappa is not None and run.factor.lemma is lemmas.MOMENTUM else rate
        steps = rate * sympy.log(ratio)
        return steps if loop.endless else sympy.log(steps)

    def _proof(self) -> Iterator[Sentence]:
        yield Sentence("The weights are built so that each layer adds terms of the program to the residual stream.")
        for rule in dict.fromkeys(run.rule for run in self.derived.analysis.execution.loops):
            yield Sentence("The rule “{}” bounds a loop. {}", rule.name, rule.conclusion)
        roots = [self.found.bound, *(needed.small for needed in self.setting.derivation.requirements)]
        used = {step.lemma for step in support(roots) if step.lemma and self.real.of(step) != 0}
        names = [f"“{lemma.name}”" for lemma in lemmas.ALL.values() if lemma in used]
        yield from [Sentence("The lemmas are {}; tfcompile prove checks each.", joined(names))] * bool(names)


def _is_obvious(condition: Any) -> bool:
    room = condition.gts - condition.lts
    room = sympy.expand(room) if sympy.count_ops(room) < 30 else room
    return bool(room.is_positive if condition.rel_op in "<>" else room.is_nonnegative)
