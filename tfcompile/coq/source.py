"""The files of an export: the library, and a theorem as Model.v."""

import itertools
import textwrap
from collections.abc import Iterable, Mapping
from fractions import Fraction
from importlib import resources
from typing import Any

from tfcompile.coq.tensors import Block, Matrix
from tfcompile.coq.theorem import Theorem

MODEL, STATEMENT = "Model.v", "Statement.v"
_TEMPLATE = """\
(* The theorem of one compiled model. Statement.v defines its words. *)
From Tfcompile Require Import Statement.
Set Warnings "-abstract-large-number".

Definition at_column (column : nat) (value : Q) : nat * Q := (column, value).

{blocks}

(* The readout has only the prediction's row. *)
Definition tensors : model :=
{tensors}.

Definition task : problem :=
{task}.

Definition error_bound : Q := {bound}.

Definition claim : Prop := within {arithmetic} tensors task error_bound.

(* The rest is the proof, of which nothing needs to be trusted. Check.v tests that it proves the claim. *)
From Tfcompile Require Import Soundness.
From Tfcompile Require Exact.

Definition places : layout :=
{layout}.

Definition numbers : witness :=
{witness}.

Lemma the_tensors_fit : tensors_fit tensors task places.
Proof. apply (passed _). vm_cast_no_check (eq_refl true). Qed.

Lemma the_numbers_hold : numbers_hold {arithmetic} tensors task places numbers error_bound.
Proof. apply (passed _). vm_cast_no_check (eq_refl true). Qed.

Theorem with_rounding : claim.
Proof. exact (checker_sound _ _ _ _ _ _ the_tensors_fit the_numbers_hold). Qed.

Corollary without_rounding : within real_arithmetic tensors task error_bound.
Proof. apply (Exact.within_real_arithmetic {arithmetic}); [vm_compute; reflexivity | exact with_rounding]. Qed.
"""


def files(theorem: Theorem) -> dict[str, bytes]:
    folder = resources.files("tfcompile") / "proofs" / "coq"
    library = sorted(file.name for file in folder.iterdir() if file.name.endswith(".v") or file.name == "Makefile")
    return {name: (folder / name).read_bytes() for name in library} | {MODEL: model_text(theorem).encode()}


def model_text(theorem: Theorem) -> str:
    tensors, problem, layout, objective = theorem.tensors, theorem.problem, theorem.layout, theorem.problem.objective
    names = [f"block{index}" for index in range(len(tensors.blocks))]
    loop = f"concat (repeat {_term(layout.body)} {layout.steps})"
    roles = (f"repeat {_term(role)} {len(list(run))}" for role, run in itertools.groupby(tensors.roles))
    model = {
        "width": str(tensors.width),
        "embed": _matrix(tensors.embed),
        "roles": " ++ ".join(roles),
        "role_embed": _matrix(tensors.role_embed),
        "blocks": _list(names),
        "schedule": f"{_term(layout.before)} ++ {loop} ++ {_term((layout.closing,))}",
        "readout": _matrix(tensors.readout),
    }
    task = {
        "features": str(problem.d),
        "rows": str(problem.n),
        "x_norm": _term(problem.x_norm),
        "y_abs": _term(problem.y_abs),
        "spectrum": "None" if problem.spectrum is None else "Some ({}, {})".format(*map(_term, problem.spectrum)),
        "w_norm": _option(problem.w_norm),
        "l2": _term(objective.l2),
        "l1": _term(objective.l1),
        "low": _option(objective.low),
        "high": _option(objective.high),
    }
    places = {name: (_option if name in ("reused", "setup") else _term)(value) for name, value in vars(layout).items()}
    return _TEMPLATE.format(
        blocks="\n\n".join(map(_block, names, tensors.blocks)),
        tensors=_record(model),
        task=_record(task),
        bound=f"{theorem.bound:e}".replace("+", ""),
        arithmetic=theorem.arithmetic,
        layout=_record(places),
        witness=_record({name: _term(value) for name, value in vars(theorem.witness).items()}),
    )


def _block(name: str, block: Block) -> str:
    heads = {
        f"{name}_head{index}": _record({part: _matrix(matrix) for part, matrix in vars(head).items()})
        for index, head in enumerate(block.heads)
    }
    whole = _record({"heads": _list(heads), "w1": _matrix(block.w1), "w2": _matrix(block.w2)})
    return "".join(f"Definition {head} : head :=\n{text}.\n" for head, text in heads.items()) + (
        f"Definition {name} : block :=\n{whole}."
    )


def _record(fields: Mapping[str, str]) -> str:
    lines = (
        textwrap.fill(
            f"{name} := {text}", 112, subsequent_indent=" " * 7, break_long_words=False, break_on_hyphens=False
        )
        for name, text in fields.items()
    )
    return "  {| " + ";\n     ".join(lines).replace("\0", " ") + " |}"


def _matrix(matrix: Matrix) -> str:
    return _list(_list(f"at_column\0{column}\0{_term(value)}" for column, value in row) for row in matrix)


def _list(items: Iterable[str]) -> str:
    return f"[{'; '.join(items)}]"


def _option(value: Any) -> str:
    return "None" if value is None else f"Some {_term(value)}"


def _term(value: Any) -> str:
    """NUL stands for a space at which no line may break."""
    if isinstance(value, tuple):
        return _list(map(_term, value))
    return f"({value.numerator}\0#\0{value.denominator})" if isinstance(value, Fraction) else f"{value}%nat"
