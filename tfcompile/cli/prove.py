from dataclasses import asdict

import typer

from tfcompile.cli import options
from tfcompile.cli.output import aligned, say, say_json


def command(json: options.Json = False) -> None:
    """Check the proof of every lemma.

    The exit status is 1 if a proof fails, or a lemma has neither proof nor citation.
    """
    from tfcompile.proofs import catalog, in_coq, prover

    verdicts = prover.prove_all()
    cited = dict.fromkeys(citation for verdict in verdicts for citation in catalog.citations(verdict.lemma))
    facts = dict.fromkeys(fact for verdict in verdicts for fact in catalog.coq_facts(verdict.lemma))
    failed = sum(verdict.status == "failed" for verdict in verdicts)
    if json:
        lemmas = [
            {"name": v.lemma.name, "text": v.lemma.text, "status": v.status, "detail": v.detail} for v in verdicts
        ]
        coq = {"in_coq": [fact.to_json() for fact in facts], "in_coq_caveat": in_coq.NOT_RUN}
        say_json({"passed": not failed, "lemmas": lemmas, "cited": [asdict(citation) for citation in cited]} | coq)
    else:
        rows = [(v.status, v.lemma.name, v.detail) for v in verdicts] + [("in Coq", f.name, f.source) for f in facts]
        say(*aligned(rows + [("cited", c.name, c.source) for c in cited], ""))
        say("", f"{len(facts)} facts have proofs in Coq. {in_coq.NOT_RUN}")
        say(f"{sum(v.status == 'proved' for v in verdicts)} proved, {len(cited)} cited, {failed} failed")
    raise typer.Exit(int(failed > 0))
