(* Computing with rationals, and testing propositions by computation. *)
From Coq Require Export Qabs Qminmax Qround.
From Tfcompile Require Export Rounding.

Definition whole (n : nat) : Q := inject_Z (Z.of_nat n).

Lemma Q2R_whole n : Q2R (whole n) = INR n.
Proof. unfold Q2R, whole. simpl. rewrite INR_IZR_INZ. lra. Qed.
Lemma Q2R_integer z : Q2R (z # 1) = IZR z.
Proof. unfold Q2R. simpl. lra. Qed.
Lemma Q2R_reduced a : Q2R (Qred a) = a.
Proof. apply Qeq_eqR, Qred_correct. Qed.
Lemma Q2R_max a b : Q2R (Qmax a b) = Rmax a b.
Proof. destruct (Q.max_spec_le a b) as [[L%Qle_Rle ->%Qeq_eqR] | [L%Qle_Rle ->%Qeq_eqR]]; piecewise. Qed.
Lemma Q2R_min a b : Q2R (Qmin a b) = Rmin a b.
Proof. destruct (Q.min_spec_le a b) as [[L%Qle_Rle ->%Qeq_eqR] | [L%Qle_Rle ->%Qeq_eqR]]; piecewise. Qed.
Lemma Q2R_abs a : Q2R (Qabs a) = Rabs a.
Proof. apply Qabs_case; intros L%Qle_Rle; rewrite Q2R_integer in L; rewrite ?Q2R_opp; piecewise. Qed.
Lemma Q2R_quotient a b : Q2R (a / b) = a / b.
Proof. unfold Qdiv. rewrite Q2R_mult, RMicromega.Q2R_inv_ext. destruct (Qeq_bool b 0) eqn:E; [| easy].
  apply RMicromega.Qeq_true in E. rewrite E, Q2R_integer. unfold Rdiv. now rewrite Rinv_0.
Qed.
#[export] Hint Rewrite Q2R_plus Q2R_mult Q2R_minus Q2R_opp Q2R_quotient Q2R_whole Q2R_integer Q2R_reduced
  Q2R_max Q2R_min Q2R_abs : reals.

(* Rounding to a multiple of 2^-192, which keeps the numbers short. *)
Definition grid : positive := Eval compute in (2 ^ 192)%positive.
Definition upward (a : Q) : Q := Qceiling (a * (Z.pos grid # 1)) # grid.
Definition downward (a : Q) : Q := Qmax (- upward (- a)) 0.

Lemma up_above (a : Q) : a <= upward a.
Proof.
  apply Qle_Rle. unfold upward. generalize grid. intros p. pose proof (Qle_ceiling (a * (Z.pos p # 1))) as K.
  revert K. generalize (Qceiling (a * (Z.pos p # 1))). unfold Qle. simpl. intros. lia.
Qed.
Lemma below_up r (a : Q) : r <= a -> r <= upward a.
Proof. pose proof (up_above a). lra. Qed.

Fixpoint positive_power (round : Q -> Q) (a : Q) (p : positive) : Q :=
  match p with
  | xH => a
  | xO q => let half := positive_power round a q in round (half * half)%Q
  | xI q => let half := positive_power round a q in round (a * (half * half))%Q
  end.
Definition power (round : Q -> Q) (a : Q) (n : nat) : Q :=
  match N.of_nat n with N0 => 1 | Npos p => positive_power round a p end.

Lemma power_above (a : Q) n : 0 <= a -> a ^ n <= power upward a n.
Proof.
  intros Ha. unfold power. rewrite <- (Nnat.Nat2N.id n) at 1.
  destruct (N.of_nat n) as [| p]; simpl; [rewrite Q2R_integer; lra |].
  induction p; cbn [positive_power]; [rewrite Pos2Nat.inj_xI | rewrite Pos2Nat.inj_xO | simpl; lra];
    apply below_up; autorewrite with reals; simpl; rewrite Nat.add_0_r, pow_add;
    pose proof (pow_le a (Pos.to_nat p) Ha); monotone.
Qed.

Lemma power_below (a : Q) n : 0 <= a -> power downward a n <= a ^ n.
Proof.
  intros Ha. unfold power. rewrite <- (Nnat.Nat2N.id n) at 2.
  destruct (N.of_nat n) as [| p]; simpl; [rewrite Q2R_integer; lra |].
  assert (Down : forall (b : Q) r, 0 <= b <= r -> 0 <= downward b <= r).
  { intros b r. pose proof (up_above (- b)) as K. unfold downward. autorewrite with reals in *. intros. piecewise. }
  apply (proj2 (A := 0 <= positive_power downward a p)).
  induction p as [p [? ?] | p [? ?] |]; cbn [positive_power];
    [rewrite Pos2Nat.inj_xI | rewrite Pos2Nat.inj_xO | simpl; lra];
    apply Down; autorewrite with reals; simpl; rewrite Nat.add_0_r, pow_add; (split; [nonneg | monotone]).
Qed.

Definition roundings (u : Q) (k : nat) : Q := power upward (1 + u) k - 1.
Lemma gamma_below `{Rounding} k : gamma k <= roundings (unit_roundoff arith) k.
Proof.
  pose proof u_pos. pose proof (power_above (1 + unit_roundoff arith) k) as K.
  unfold gamma, roundings. autorewrite with reals in *. lra.
Qed.

Definition over_up {X : Type} (l : list X) (f : X -> Q) : Q := fold_right (fun x rest => upward (f x + rest)) 0%Q l.

Lemma norm_over {X} n (l : list X) (f : X -> vector) (b : X -> Q) :
  (forall e, norm n (f e) <= b e) -> norm n (fun c => over l (fun e => f e c)) <= over_up l b.
Proof.
  intros K. induction l as [| e l IH]; cbn [over over_up fold_right].
  - rewrite Q2R_integer, norm_zero; [lra | easy].
  - apply below_up. rewrite Q2R_plus. eapply Rle_trans; [apply norm_triangle; reflexivity |].
    apply Rplus_le_compat; [apply K | apply IH].
Qed.

Lemma sum_below_up n (v : vector) (b : nat -> Q) : (forall c, (c < n)%nat -> v c <= b c) ->
  sum n v <= over_up (seq 0 n) b.
Proof.
  intros K. apply Rle_trans with (over (seq 0 n) b).
  - induction n; [simpl; lra |]. rewrite seq_S, over_app. simpl. rewrite Rplus_0_r. apply Rplus_le_compat; auto.
  - induction (seq 0 n); cbn [over over_up fold_right]; [rewrite Q2R_integer; lra |].
    apply below_up. rewrite Q2R_plus. now apply Rplus_le_compat_l.
Qed.

(* A computation that can establish P. The instances build one from the shape of P. *)
Class Test (P : Prop) := { passes : bool; passed : passes = true -> P }.
Arguments passes P {_}.
Arguments passed P {_}.

#[export, refine] Instance test_true : Test True := { passes := true }.
Proof. easy. Defined.
#[export, refine] Instance test_bool b : Test (b = true) := { passes := b }.
Proof. easy. Defined.
#[export, refine] Instance test_and A B `{Test A, Test B} : Test (A /\ B) := { passes :=
  if passes A then passes B else false }.
Proof. abstract (destruct (passes A) eqn:E; [intros F; exact (conj (passed A E) (passed B F)) | easy]). Defined.
#[export, refine] Instance test_or A B `{Test A, Test B} : Test (A \/ B) := { passes :=
  if passes A then true else passes B }.
Proof. abstract (destruct (passes A) eqn:E; intros F; [left; exact (passed A E) | right; exact (passed B F)]). Defined.
#[export, refine] Instance test_le a b : Test (a <= b)%nat := { passes := a <=? b }.
Proof. apply Nat.leb_le. Defined.
#[export] Instance test_lt a b : Test (a < b)%nat := test_le (S a) b.
#[export, refine] Instance test_rational_le (a b : Q) : Test (a <= b) := { passes := Qle_bool a b }.
Proof. apply RMicromega.Qle_true. Defined.
#[export, refine] Instance test_rational_lt (a b : Q) : Test (a < b) := { passes := negb (Qle_bool b a) }.
Proof. abstract (intros E; apply Qlt_Rlt, Qnot_le_lt; intros L%Qle_bool_iff; now rewrite L in E). Defined.
#[export, refine] Instance test_in {X} (l : list X) (P : X -> Prop) `{forall x, Test (P x)} :
  Test (forall x, In x l -> P x) := { passes := forallb (fun x => passes (P x)) l }.
Proof. abstract (intros E x I; apply (passed (P x)); revert x I; now apply forallb_forall). Defined.
#[export, refine] Instance test_below n (P : nat -> Prop) `{forall c, Test (P c)} :
  Test (forall c, (c < n)%nat -> P c) := { passes := passes (forall c, In c (seq 0 n) -> P c) }.
Proof. abstract (intros E c I; apply (passed _ E), in_seq; lia). Defined.
#[export] Instance test_given {X} (o : option X) (P : X -> Prop) `{K : forall x, Test (P x)} : Test (given o P) :=
  match o with Some x => K x | None => test_true end.

Class Same (X : Type) := same : forall a b : X, {a = b} + {a <> b}.
#[export] Instance same_nat : Same nat := Nat.eq_dec.
#[export] Instance same_list X `{K : Same X} : Same (list X) := list_eq_dec K.
#[export] Instance same_pair X Y `{Same X, Same Y} : Same (X * Y).
Proof. intros a b. decide equality. Defined.
#[export] Instance same_rational : Same Q.
Proof. intros a b. decide equality; [apply Pos.eq_dec | apply Z.eq_dec]. Defined.
#[export, refine] Instance test_same {X} `{Same X} (a b : X) : Test (a = b) | 5 := { passes :=
  if same a b then true else false }.
Proof. now destruct (same a b). Defined.
