(* IEEE 754 arithmetic, as Flocq defines it, obeys the rules of Statement.v while nothing overflows. *)
From Flocq Require Import Core Relative Plus_error.
From Tfcompile Require Import Rationals.

Section Format.
  (* Numbers with prec binary digits, whose least positive one is 2^emin. *)
  Variables (emin prec : Z).
  Context {digits : Prec_gt_0 prec}.
  Definition is_float : R -> Prop := generic_format radix2 (FLT_exp emin prec).
  Definition nearest : R -> R := round radix2 (FLT_exp emin prec) ZnearestE.

  Definition obeys (A : arithmetic) : Prop :=
    (* a product, a quotient or a conversion *)
    (forall x, rounds A x (nearest x)) /\
    (* a sum *)
    (forall a b, is_float a -> is_float b -> adds A a b (nearest (a + b))) /\
    (* a fused multiply-add, whose product is x *)
    (forall x b, is_float b -> exists p, rounds A x p /\ adds A p b (nearest (x + b))).

  Variable A : arithmetic.
  Hypotheses (Hu : unit_roundoff A = u_ro radix2 prec :> R) (Hunderflow : / 2 * bpow radix2 emin <= underflow A).

  Lemma nearest_zero : nearest 0 = 0.
  Proof. apply round_0, valid_rnd_N. Qed.
  Lemma nearest_float a : is_float a -> nearest a = a.
  Proof. apply round_generic, valid_rnd_N. Qed.

  Lemma nearest_error x : Rabs (nearest x - x) <= unit_roundoff A * Rabs x \/ Rabs (nearest x - x) <= underflow A.
  Proof.
    destruct (error_N_FLT radix2 emin prec digits (fun n => negb (Z.even n)) x) as (e & t & He & Ht & Z & E).
    unfold nearest. rewrite E, Hu. destruct (Rmult_integral _ _ Z) as [-> | ->]; [right | left].
    - replace (x * (1 + 0) + t - x) with t by ring. lra.
    - replace (x * (1 + e) + 0 - x) with (e * x) by ring. rewrite Rabs_mult.
      apply Rmult_le_compat_r; [nonneg | exact He].
  Qed.

  Lemma signs : 0 <= underflow A /\ forall x, 0 <= unit_roundoff A * Rabs x.
  Proof. pose proof (bpow_ge_0 radix2 emin). pose proof (u_ro_pos radix2 prec). rewrite Hu. split; intros; nonneg. Qed.

  Lemma nearest_rounds x : rounds A x (nearest x).
  Proof.
    destruct signs as [? Pos]. specialize (Pos x).
    split; [destruct (nearest_error x); lra | intros ->; apply nearest_zero].
  Qed.

  Lemma exact_adds a b s : s = a + b -> adds A a b s.
  Proof. intros ->. repeat split; try lra. rewrite Rminus_diag_eq, Rabs_R0 by easy. apply signs. Qed.

  Lemma nearest_adds a b : is_float a -> is_float b -> adds A a b (nearest (a + b)).
  Proof.
    intros Fa Fb. split; [| split; intros ->; rewrite ?Rplus_0_l, ?Rplus_0_r; now apply nearest_float].
    destruct (FLT_plus_error_N_ex radix2 emin prec (fun n => negb (Z.even n)) a b Fa Fb) as (e & He & E).
    unfold nearest. rewrite E, Hu. replace ((a + b) * (1 + e) - (a + b)) with (e * (a + b)) by ring. rewrite Rabs_mult.
    apply Rmult_le_compat_r; [nonneg |]. eapply Rle_trans; [exact He | apply u_rod1pu_ro_le_u_ro].
  Qed.

  Lemma nearest_fused x b : is_float b -> exists p, rounds A x p /\ adds A p b (nearest (x + b)).
  Proof.
    intros Fb. destruct signs as [? Pos]. specialize (Pos x).
    assert (Zero : x = 0 -> nearest (x + b) = b) by (intros ->; rewrite Rplus_0_l; now apply nearest_float).
    destruct (Req_dec b 0) as [-> | Hb]; [| destruct (nearest_error (x + b))].
    - exists (nearest x). split; [apply nearest_rounds | apply exact_adds; now rewrite !Rplus_0_r].
    - exists x. repeat split; try easy. rewrite Rminus_diag_eq, Rabs_R0 by easy. lra.
    - exists (nearest (x + b) - b). split; [| apply exact_adds; ring]. split; [| intros ->%Zero; ring].
      replace (nearest (x + b) - b - x) with (nearest (x + b) - (x + b)) by ring. lra.
  Qed.

  Lemma format_obeys : obeys A.
  Proof. exact (conj nearest_rounds (conj nearest_adds nearest_fused)). Qed.
End Format.

Lemma Q2R_two_to p : Q2R (1 # 2 ^ p) = bpow radix2 (Z.neg p).
Proof. unfold Q2R. cbn [Qnum Qden bpow]. now rewrite Rmult_1_l, Pos2Z.inj_pow. Qed.
Lemma half_of e : / 2 * bpow radix2 e = bpow radix2 (-1 + e).
Proof. now rewrite bpow_plus. Qed.

Theorem binary64_obeys : obeys (-1074) 53 binary64.
Proof.
  apply format_obeys; [easy | unfold u_ro; rewrite half_of; exact (Q2R_two_to 53) |].
  rewrite half_of. apply Rle_trans with (bpow radix2 (-1022));
    [now apply bpow_le | right; symmetry; exact (Q2R_two_to 1022)].
Qed.

Theorem binary32_obeys : obeys (-149) 24 binary32.
Proof.
  apply format_obeys; [easy | unfold u_ro; rewrite half_of; exact (Q2R_two_to 24) |].
  rewrite half_of. apply Rle_trans with (bpow radix2 (-126));
    [now apply bpow_le | right; symmetry; exact (Q2R_two_to 126)].
Qed.
