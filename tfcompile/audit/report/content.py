"""What every report says, as plain data. It is also the JSON report."""

from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

import sympy
from sympy import Expr

from tfcompile.audit.report import in_coq, numbers, premises
from tfcompile.audit.report.argument import Point, argument
from tfcompile.audit.report.derivation import Steps
from tfcompile.audit.report.paper import comparison
from tfcompile.audit.report.statistics import APART, statements
from tfcompile.audit.report.voice import Voice
from tfcompile.audit.verification import Audit
from tfcompile.certificates import findings
from tfcompile.certificates.evidence import steps_of
from tfcompile.format import llama_folder
from tfcompile.format.certificate import Claim, Condition, Definition
from tfcompile.ir import graph as g
from tfcompile.ir import outline
from tfcompile.ir.formulas import from_tree
from tfcompile.kernel.logic import lemmas
from tfcompile.kernel.logic.lemma import Lemma
from tfcompile.kernel.rules.rule import SHARED_PREMISES, Rule
from tfcompile.proofs import catalog
from tfcompile.proofs.in_coq import NOT_RUN

CAVEAT = "The bound compares the model with the program. It does not say how well the program predicts."
OTHER_CHECKER = (
    " Another version of the checker wrote this file's certificate. Its claims hold, but its formulas and "
    "steps were not compared: quote those of this report."
)
SPLIT = "The bound is split by cause. Where the checker takes the larger of two bounds, only that one appears."


def content(audit: Audit) -> dict[str, Any]:
    return Report(audit).whole()


def claim_formula(claim: Claim) -> Expr:
    return from_tree(claim.formula, {symbol.name: sympy.Symbol(symbol.name) for symbol in claim.symbols})


class Report:
    """A `statement` or an `about` is in the certificate's names. A `sentence` or a `meaning` is in the user's."""

    def __init__(self, audit: Audit) -> None:
        self.audit, derived = audit, steps_of(audit.analysis)
        self.voice = Voice(audit, derived)
        self.steps = Steps(audit.evidence, derived, self.voice)
        self._leaves = {step.constant.name: step for step in derived if step.lemma is None and step.constant.is_Symbol}

    @cached_property
    def argument(self) -> list[Point]:
        return argument(self.audit, self.voice, {step: place for place, step in enumerate(self.steps.derived)})

    def whole(self) -> dict[str, Any]:
        return self.outline | {
            "argument": list(map(_point, self.argument)),
            "graph": self.audit.analysis.setting.printer.listing(),
            "names": self.voice.naming.glossary(),
            "symbols": list(map(self.symbol, self.audit.evidence.symbols)),
            "steps": list(map(self.steps.entry, range(len(self.audit.evidence.steps)))),
            "conditions": list(map(self.condition, self.audit.evidence.conditions)),
        }

    @cached_property
    def outline(self) -> dict[str, Any]:
        """The parts that do not grow with the derivation."""
        audit, metadata, evidence = self.audit, self.audit.checkpoint.metadata, self.audit.evidence
        applied = {step.lemma for step in evidence.steps}
        used = [lemma for lemma in lemmas.ALL.values() if lemma.name in applied]
        cited = dict.fromkeys(citation for lemma in used for citation in catalog.citations(lemma))
        facts = dict.fromkeys(fact for lemma in used for fact in catalog.coq_facts(lemma))
        same_checker = metadata.certificate is not None and metadata.certificate.checker == evidence.checker
        claims, say = list(map(self._claim, evidence.claims)), partial(self.voice.naming.translate, quoted=True)
        return {
            "passed": True,
            "program": metadata.program,
            "params": metadata.params,
            "sha256": audit.sha256,
            "hashed": f"Of {', '.join(llama_folder.FILES)} in turn, the SHA-256"
            if audit.of_folder
            else "The file's SHA-256",
            **{
                key: claims[0][key] for key in ("claim", "statement", "sentence", "bound", "amount", "value", "formula")
            },
            "hypotheses": list(evidence.hypotheses),
            "caveat": CAVEAT + OTHER_CHECKER * (not same_checker),
            "claims": claims,
            "assumptions": premises.assumptions(audit, self.voice),
            "argument_caveat": SPLIT,
            "statistics": [
                asdict(said) | {"name": say(said.name), "text": say(said.text)} for said in statements(audit)
            ],
            "statistics_caveat": APART,
            "listing": self.voice.naming.listing(),
            "source": metadata.source,
            "dtype": audit.checkpoint.weights.embed.dtype.name,
            "attention": metadata.attention,
            "causal": metadata.target.causal,
            "sizes": comparison(audit),
            "channels": [list(row) for row in outline.channels(audit.circuit)],
            "rules": _rules(audit, self.voice),
            "lemmas": list(map(_lemma, used)),
            "cited": list(map(asdict, cited)),
            "in_coq": [fact.to_json() for fact in facts],
            "in_coq_caveat": NOT_RUN,
            "trusted": premises.trusted(audit),
            "coq": in_coq.export(audit),
            "same_checker": same_checker,
        }

    def symbol(self, symbol: Definition) -> dict[str, Any]:
        meaning = self.voice.text(symbol.about, self._leaves.get(symbol.name))
        return asdict(symbol) | {"shown": numbers.of_symbol(symbol), "meaning": meaning}

    def condition(self, condition: Condition) -> dict[str, Any]:
        small, large = (self.audit.evidence.steps[place].value for place in (condition.small, condition.large))
        ends = self.steps.shown(condition.small), self.steps.shown(condition.large)
        ends = ends if float(ends[0]) <= float(ends[1]) <= large else (numbers.in_full(small), numbers.in_full(large))
        said = self.voice.text(condition.about, self.steps.derived[condition.small])
        sentence = f"Checked that {said}: {ends[0]} ≤ {ends[1]}."
        return {"about": condition.about, "sentence": sentence, "small": small, "large": large, "step": condition.small}

    def _claim(self, claim: Claim) -> dict[str, Any]:
        return {
            "output": claim.output,
            "claim": claim.claim,
            "statement": claim.statement,
            "sentence": self.voice.statement(claim),
            "bound": claim.bound,
            "amount": claim.amount,
            "value": claim.value,
            "formula": str(claim_formula(claim)),
            "symbols": list(map(self.symbol, claim.symbols)),
            "budget": asdict(claim.budget),
            "step": claim.step,
        }


def _point(point: Point) -> dict[str, Any]:
    def plain(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: str(value) if isinstance(value, Expr) else value for name, value in fields}

    return asdict(point, dict_factory=plain)


def _lemma(lemma: Lemma) -> dict[str, Any]:
    return {
        "name": lemma.name,
        "text": lemma.text,
        "status": catalog.status(lemma),
        "requires": list(map(str, lemma.requires)),
        "cites": [citation.name for citation in catalog.citations(lemma)],
    }


def _rules(audit: Audit, voice: Voice) -> list[dict[str, Any]]:
    """Each loop rule that is used, as a theorem, with the loops at which its premises were established."""
    loops: dict[Rule[Any], dict[g.Loop, None]] = {}
    for found in findings.outcomes(audit.analysis).values():
        loops.setdefault(found.rule, {})[found.loop] = None
    return [
        {
            "name": rule.name,
            "loops": list(map(audit.analysis.setting.printer.name, each)),
            "applies_to": voice.loops(each),
            "premises": [premise.text for premise in (rule.pattern, *rule.premises, *SHARED_PREMISES)],
            "conclusion": rule.conclusion,
        }
        for rule, each in loops.items()
    ]
