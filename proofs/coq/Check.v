(* Whatever else Model.v holds, this passes only if it proves its claim. *)
From Tfcompile Require Import Statement.
From Tfcompile Require Model Ieee.

Theorem checked : Model.claim /\ within real_arithmetic Model.tensors Model.task Model.error_bound.
Proof. exact (conj Model.with_rounding Model.without_rounding). Qed.

Definition results := (checked, Ieee.binary64_obeys, Ieee.binary32_obeys).
Print Assumptions results.
