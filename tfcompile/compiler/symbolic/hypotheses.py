"""A theorem's hypotheses and its claim, in words."""

import re
from collections.abc import Iterator

import sympy
from sympy import Expr

from tfcompile.certificates import findings
from tfcompile.certificates.minimized import minimized
from tfcompile.certificates.theorem import Sentence, joined
from tfcompile.certificates.wording import hypothesis, statement, steps_on_objectives
from tfcompile.compiler.symbolic.tracing import Traced
from tfcompile.ir import graph as g
from tfcompile.ir.choices import Test, is_label
from tfcompile.ir.constants import exact
from tfcompile.ir.inline import Inline, text
from tfcompile.ir.naming import Naming
from tfcompile.ir.program import Assumed
from tfcompile.kernel.conclusions import Analysis, Conclusion

_LISTED = "the audit lists"  # a theorem has no listing to point to
_LETTERS = {"s", "t", "w", "x", "y", "z"}  # the variables of an objective


class Words:
    """Sentences about a derivation, which say nothing that holds only for its trial numbers."""

    def __init__(self, analysis: Analysis, traced: Traced) -> None:
        self.analysis, self.traced, self.setting = analysis, traced, analysis.setting
        self.graph, self.assumed = self.setting.graph, traced.found.symbolic
        self.symbols = {symbol.name: symbol for symbol in self.traced.sample}
        means = (node for node in self.graph.nodes if isinstance(node, g.Mean | g.Attend))
        parts = isinstance(self.assumed.n, Expr) and any(mean.rows.count < self.graph.n for mean in means)
        # A value's formula would show the trial d or n, or could be misread.
        self.spells = not (self.traced.reshapes or parts or _LETTERS & self.symbols.keys())
        self.naming = Naming(self.graph, 0)

    def of(self, words: str) -> Sentence:
        """A text of the checker's, in the program's names, and with its symbols set as mathematics."""
        words = self.naming.translate(words, quoted=True)
        names = sorted(self.symbols.keys() | _LETTERS, key=len, reverse=True)
        parts = re.split(rf"(?<![\w'’])({'|'.join(map(re.escape, names))})(?!\w)", words)
        values = (self.symbols.get(part) or sympy.Symbol(part) if i % 2 else part for i, part in enumerate(parts))
        return Sentence("{}" * len(parts), *values)

    def opening(self) -> tuple[Sentence, ...]:
        labels = "a label $yᵢ$" if self.assumed.k == 1 else f"{self.assumed.k} labels $yᵢ$"
        rows = f"The input is {{}} context rows, each with {{}} features $xᵢ$ and {labels}, and a query's features $x$."
        if self.setting.target.causal:
            rows = (
                f"The input is a sequence of up to {{}} tokens, each with {{}} features $xᵢ$, {labels} and a query's "
                "features. The context rows are those of any prefix in which each mean has a row, and the output is "
                "read at its last token. The query $x$ is that token's, and the earlier ones obey its bound."
            )
        return Sentence(rows, exact(self.assumed.n), exact(self.assumed.d)), Sentence("Suppose the following.")

    def hypotheses(self) -> Iterator[Sentence]:
        assumed, printer = self.assumed, self.setting.printer
        x_norm, y_abs = map(exact, (assumed.x_norm, assumed.y_abs))
        yield Sentence("$‖xᵢ‖ ≤ {}$, $‖x‖ ≤ {}$, and each label has a magnitude of at most {}.", x_norm, x_norm, y_abs)
        if given := sorted(self.traced.found.theirs.keys() - {assumed.d, assumed.n}, key=str):
            yield Sentence("{} {} positive.", joined(given), "is" if len(given) == 1 else "are")
        if assumed.spectrum and (fits := self.graph.fits):
            ends = map(exact, assumed.spectrum)
            if fits == [(g.form(self.graph.inputs[0]), g.Rows(((0, self.graph.n, 1),)))]:
                yield Sentence("The eigenvalues of $Σ = mean(xᵢ xᵢᵀ)$ lie in $[{}, {}]$.", *ends)
            else:
                each = "For the features $z$ and the rows of each fit, the eigenvalues of $Σ = mean(z zᵀ)$"
                yield Sentence(each + " lie in $[{}, {}]$.", *ends)
        if loops := list(dict.fromkeys(findings.minimizers(self.analysis))):
            runs = len(findings.outcomes(self.analysis))
            named = "The program's step" if runs == 1 else "The step of each loop"
            named = named if len(loops) >= runs else f"The step of {' and of '.join(map(printer.name, loops))}"
            yield Sentence("{} has a fixed point $w*$ with $‖w*‖ ≤ {}$.", self.of(named), exact(assumed.w_norm))
        yield from dict.fromkeys(map(self._interval, self.graph.assumed))
        for node in (node for node in self.graph.nodes if isinstance(node, Test)):
            yield self.of(f"The value of {printer.name(node)} is at most 0 or at least 1{printer.where(node.guards)}.")
        for loop in findings.hypotheses(self.analysis):
            yield self.of(f"The user's hypothesis, which nothing checks: {hypothesis(self.analysis, loop)}.")

    def _interval(self, entry: Assumed) -> Sentence:
        form, loop, printer = entry.place.form, entry.place.loop, self.setting.printer
        where = printer.where(g.guards(form) | (loop.guards if loop else frozenset()))
        ends = [exact(end) for end in (entry.low, entry.high) if end is not None]
        within = "in $[{}, {}]$" if len(ends) == 2 else "at least {}" if entry.high is None else "at most {}"
        if is_label(form):
            return Sentence(f"Each label is {within}{{}}.", *ends, self.of(where))
        spelled = text((inline := Inline(printer)).form(form))
        value = spelled if self.spells and not inline.named else "the assumed value"
        place = f" ({entry.source.file}, line {entry.source.line})" if entry.source else ""
        rows = (" in the context rows" if entry.labelled else " in every row") * form.per_row
        steps = f" at {'the fixed point' if loop.endless else 'each step'} of {printer.name(loop)}" if loop else ""
        subject = (
            f"Each coordinate of {value}" if form.width > 1 else f"The value {value.removeprefix('the assumed value')}"
        )
        return Sentence(
            f"{{}}{{}} is {within}{{}}.", self.of(subject.rstrip()), place, *ends, self.of(rows + steps + where)
        )

    def claim(self, found: Conclusion) -> tuple[list[Sentence], str]:
        """The sentences that lead to the inequality, and its left side."""
        said = statement(found, self.analysis, False, 3 * self.spells)
        if _LISTED in said.target:
            said = statement(found, self.analysis, False, 0)
        kind = "causal decoder" if self.setting.target.causal else "transformer"
        one = Sentence(f"One {kind} with normalized ReLU attention serves all such inputs.")
        picks = [self.of(said.picks.strip())] * bool(said.picks)
        if not found.on_objective:
            output = Sentence(
                "Let $ŷ$ be the transformer's output “{}”, and $y*$ {}.", found.output.name, self.of(said.target)
            )
            return [one, output, *picks], "|ŷ − y*|" if found.output.form.width == 1 else "‖ŷ − y*‖"
        loops = [node for node in found.nodes if isinstance(node, g.Loop) and node in findings.gaps(self.analysis)]
        results = (loop.aim.target if loop.aim else g.Result(loop, 0) for loop in loops)
        named = [self.spells and minimized(result, self.analysis.ranges, in_steps=True) for result in results]
        defined = f"the objective for which {'; '.join(steps_on_objectives(found, self.analysis))}"
        if all(text and _LISTED not in text for text in named):
            defined = "; or ".join(map(str, named))
        sentences = [
            one,
            Sentence("It finds weights $w$, and computes its output “{}” from them.", found.output.name),
            Sentence("Let $F(w)$ be {}.", self.of(defined)),
            Sentence("Let $F*$ be its minimum over $‖w‖ ≤ {}$.", exact(self.assumed.w_norm)),
            Sentence("Nothing bounds the distance from $w$ to a minimizer."),
        ]
        return sentences + picks, "F(w) − F*"
