(* The exported theorem is not vacuous. Model.v is lasso with the penalty 1/8, on two features and four rows. *)
From Tfcompile Require Import Exact Model.

Definition rows_and_query : list (list Q) := [[1; 0]; [-1; 0]; [0; 1]; [0; -1]; [1 # 2; 1 # 2]]%Q.
Definition features_of (i c : nat) : Q := nth c (nth i rows_and_query []) 0%Q.
Definition labels_of (j : nat) : Q := nth j [1; -1; 1 # 4; 0]%Q 0%Q.
Definition x (i : nat) : vector := fun c => features_of i c.
Definition y : vector := fun j => labels_of j.
Definition w : vector := fun c => match c with O => 3 / 4 | _ => 0 end.

Ltac spelled := unfold mean, dot, x, y, w, features_of, labels_of; simpl; unfold Q2R; simpl.

Lemma w_minimizes : minimizer task x y w.
Proof.
  split; [now split |]. intros v _. unfold objective. spelled. rewrite Rabs_R0, (Rabs_pos_eq (3 / 4)) by lra.
  pose proof (pow2_ge_0 (v O - 3 / 4)). pose proof (pow2_ge_0 (v 1%nat)). piecewise.
Qed.

Lemma data_is_assumed : assumed task x y w.
Proof.
  split; [| split; [| split]].
  - intros i Hi. apply norm_below; do 5 (destruct i as [| i]; [spelled; lra |]); simpl in Hi; lia.
  - intros j Hj. do 4 (destruct j as [| j]; [spelled; piecewise |]). simpl in Hj. lia.
  - intros v. spelled. split; nra.
  - apply norm_below; spelled; lra.
Qed.

Definition out : Q := forward tensors 2 4 features_of labels_of.

Lemma a_run : run binary64 tensors 2 4 x y out.
Proof.
  assert (0%Q <= unit_roundoff binary64 /\ 0%Q <= underflow binary64) as [U T] by now apply (passed _); vm_compute.
  rewrite Q2R_integer in U, T. apply run_weaken, forward_runs; assumption.
Qed.

Theorem not_vacuous : Rabs (out - 3 / 8) <= error_bound.
Proof.
  replace (3 / 8) with (dot 2 (x 4) w) by (spelled; lra).
  exact (with_rounding x y w out w_minimizes data_is_assumed a_run).
Qed.

Print Assumptions not_vacuous.
