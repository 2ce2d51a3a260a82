"""What a report says about the export to Coq."""

import math
from typing import Any

from tfcompile.audit.verification import Audit
from tfcompile.coq.coverage import NotCovered
from tfcompile.coq.theorem import theorem_of


def export(audit: Audit) -> dict[str, Any]:
    """Whether the model can be exported, in `sentences`; and what is `trusted` once Coq has checked it."""
    try:
        theorem = theorem_of(audit.checkpoint)
    except NotCovered as refusal:
        sentences = [f"This model cannot be exported to Coq: {refusal.reason}."]
        return {"exportable": False, "bound": None, "sentences": sentences, "trusted": []}
    return {
        "exportable": True,
        "bound": math.nextafter(float(theorem.bound), math.inf),
        "sentences": [
            "This model can be exported, by tfcompile export MODEL --to coq -o FOLDER. This audit has not run Coq.",
            f"The export states this theorem. {theorem} It assumes {theorem.assumptions}.",
            "If make succeeds in that folder, the theorem rests on the following, in place of the list above.",
        ],
        "trusted": [
            "Coq's kernel and virtual machine, and its standard library's axioms for the reals and classical logic.",
            "That Statement.v says what you mean, and that Model.v holds your tensors, assumptions and objective.",
            "That the model runs by the documented forward pass in IEEE arithmetic, with its sums in any order. The "
            "dense engine is tested to do so. The fast engine regroups products, which only the certificate covers.",
            "That nothing overflows, which this audit shows and Coq does not.",
            "That your data meets the assumptions"
            + ", once standardized" * audit.checkpoint.metadata.standardize
            + ".",
        ],
    }
