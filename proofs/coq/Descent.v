(* The exact proximal gradient step: it contracts, and every minimizer is its fixed point. *)
From Tfcompile Require Export Vectors.

Definition at_least (o : option Q) (t : R) : R := match o with Some a => t + relu (a - t) | None => t end.
Definition at_most (o : option Q) (t : R) : R := match o with Some b => t - relu (t - b) | None => t end.
Definition shrink (theta t : R) : R := relu (t - theta) - relu (- t - theta).
Definition prox (lo hi : option Q) (theta t : R) : R := at_most hi (at_least lo (shrink theta t)).
Definition inside (lo hi : option Q) (t : R) : Prop :=
  given lo (fun a : Q => a <= t) /\ given hi (fun b : Q => t <= b).

Lemma prox_slopes lo hi theta s t : 0 <= theta -> s <= t -> 0 <= prox lo hi theta t - prox lo hi theta s <= t - s.
Proof.
  intros Ht H. unfold prox.
  assert (K : 0 <= shrink theta t - shrink theta s <= t - s) by (unfold shrink; piecewise).
  revert K. generalize (shrink theta t) (shrink theta s). intros a b K.
  assert (L : 0 <= at_least lo a - at_least lo b <= t - s) by (destruct lo; simpl; piecewise).
  revert L. generalize (at_least lo a) (at_least lo b). intros. destruct hi; simpl; piecewise.
Qed.

Theorem prox_does_not_expand n lo hi theta a b : 0 <= theta ->
  norm n (fun c => prox lo hi theta (a c) - prox lo hi theta (b c)) <= norm n (fun c => a c - b c).
Proof.
  intros Ht. rewrite <- Rmult_1_l. apply norm_scaled; [lra |]. intros c _.
  destruct (Rle_or_lt (a c) (b c)) as [H | H%Rlt_le]; apply (prox_slopes lo hi theta _ _ Ht) in H; piecewise.
Qed.

(* It is the proximal map of theta·|·| on the box, by that map's variational inequality. *)
Lemma prox_optimal lo hi theta t v : 0 <= theta -> inside lo hi v ->
  let p := prox lo hi theta t in inside lo hi p /\ (t - p) * (v - p) <= theta * (Rabs v - Rabs p).
Proof.
  intros Ht Hv p. set (s := shrink theta t).
  assert (S : (s = t - theta /\ 0 <= s) \/ (s = t + theta /\ s <= 0) \/ (s = 0 /\ - theta <= t <= theta))
    by (unfold s, shrink; piecewise).
  assert (C : inside lo hi p /\ (p = s \/ s <= p <= v \/ v <= p <= s)).
  { unfold p, prox, inside in *. fold s. clearbody s. clear S p.
    destruct lo, hi; simpl in *; piecewise; intuition lra. }
  clearbody p s. destruct C as [I C]. split; [easy |]. clear I Hv.
  destruct S as [[-> S] | [[-> S] | [-> S]]], C as [C | [C | C]]; piecewise; nra.
Qed.

(* A symmetric map whose quadratic form is bounded by rho stretches by at most rho. *)
Theorem symmetric_norm n (B : vector -> vector -> R) rho v image : 0 < rho ->
  (forall p a q b, B (fun c => p * a c + q * b c) (fun c => p * a c + q * b c)
                   = p * p * B a a + 2 * p * q * B a b + q * q * B b b) ->
  (forall a, Rabs (B a a) <= rho * dot n a a) -> (forall a, B a v = dot n a image) ->
  norm n image <= rho * norm n v.
Proof.
  intros Hr Hb Hq Hi. apply norm_below; [nonneg |].
  pose proof (Hq (fun c => 1 * image c + rho * v c)) as P. pose proof (Hq (fun c => 1 * image c + - rho * v c)) as M.
  rewrite Hb, dot_square, Hi, <- (norm_square n v) in P, M. apply Rmult_le_reg_l with rho; piecewise.
Qed.

Section Descent.
  Variables (P : problem) (x : nat -> vector) (y : vector) (eta : R).
  Notation d := (features P).
  Notation n := (rows P).
  Hypothesis some_rows : (0 < n)%nat.

  Definition combined (e : vector) : vector := fun c => sum n (fun j => e j * x j c) / INR n.
  Definition gradient (w : vector) : vector := combined (fun j => dot d (x j) w - y j).
  Definition descended (w : vector) : vector := fun c => (1 - eta * l2 P) * w c - eta * gradient w c.
  Definition step (w : vector) : vector := fun c => prox (low P) (high P) (eta * l1 P) (descended w c).
  Definition scores (v : vector) : vector := fun j => dot d (x j) v.
  Definition curvature (v : vector) : R := dot n (scores v) (scores v) / INR n.

  Let n_pos : 0 < INR n := lt_0_INR _ some_rows.

  Lemma dot_combined v e : dot d v (combined e) = dot n (scores v) e / INR n.
  Proof.
    unfold dot, combined, scores, Rdiv.
    rewrite (sum_ext d _ (fun c => / INR n * sum n (fun j => v c * (e j * x j c))))
      by (intros; rewrite sum_scale; ring).
    rewrite sum_scale, sum_swap, Rmult_comm. f_equal. apply sum_ext. intros j _.
    unfold dot. rewrite Rmult_comm, <- sum_scale. apply sum_ext. intros; ring.
  Qed.

  Lemma scores_square p a q b :
    dot n (scores (fun c => p * a c + q * b c)) (scores (fun c => p * a c + q * b c))
    = p * p * dot n (scores a) (scores a) + 2 * p * q * dot n (scores a) (scores b)
      + q * q * dot n (scores b) (scores b).
  Proof. rewrite <- dot_square. apply sum_ext. intros. unfold scores. now rewrite dot_linear. Qed.

  Theorem descent_contracts alpha beta rho : 0 < rho -> 0 <= eta ->
    (forall v, alpha * dot d v v <= curvature v <= beta * dot d v v) ->
    1 - eta * (l2 P + alpha) <= rho -> eta * (l2 P + beta) - 1 <= rho ->
    forall v w, norm d (fun c => descended v c - descended w c) <= rho * norm d (fun c => v c - w c).
  Proof.
    intros Hr He Hs Ha Hb v w.
    apply (symmetric_norm d (fun a b => (1 - eta * l2 P) * dot d a b - eta * (dot n (scores a) (scores b) / INR n)));
      [easy | | |].
    - intros. rewrite scores_square, dot_square. lra.
    - intros a. destruct (Hs a) as [L U]. fold (curvature a). pose proof (dot_pos d a).
      apply (Rmult_le_compat_l eta _ _ He) in L, U. apply Rabs_le. split; nra.
    - intros a. unfold descended, gradient. rewrite !dot_minus.
      assert (E : forall z, dot d a (fun c => (1 - eta * l2 P) * z c) = (1 - eta * l2 P) * dot d a z).
      { intros. unfold dot. rewrite <- sum_scale. apply sum_ext; intros; ring. }
      assert (F : forall z, dot d a (fun c => eta * z c) = eta * dot d a z).
      { intros. unfold dot. rewrite <- sum_scale. apply sum_ext; intros; ring. }
      rewrite !E, !F, !dot_combined, !dot_minus.
      replace (dot n (scores a) (scores (fun c => v c - w c)))
        with (dot n (scores a) (fun j => scores v j - scores w j)).
      + rewrite dot_minus. unfold scores. lra.
      + apply sum_ext. intros. unfold scores. now rewrite dot_minus.
  Qed.

  Lemma scores_below root v : 0 <= root -> (forall v, curvature v <= root * root * dot d v v) ->
    norm n (scores v) <= root * norm d v * sqrt (INR n).
  Proof.
    intros Hr Hs. apply norm_below; [nonneg |]. specialize (Hs v). rewrite <- norm_square in Hs.
    replace (dot n (scores v) (scores v)) with (curvature v * INR n) by (unfold curvature; field; lra).
    apply (Rmult_le_compat_r (INR n) _ _ (pos_INR n)) in Hs. rewrite <- (sqrt_sqrt _ (pos_INR n)) in Hs at 2. lra.
  Qed.

  (* A mean of e·x is at most √β times the root mean square of e. *)
  Lemma combined_below root e most : 0 <= root -> 0 <= most -> (forall v, curvature v <= root * root * dot d v v) ->
    norm n e <= most * sqrt (INR n) -> norm d (combined e) <= root * most.
  Proof.
    intros Hr Hm Hs Ne. set (g := combined e). pose proof (dot_combined g e) as E. fold g in E.
    pose proof (sqrt_sqrt _ (pos_INR n)) as Q. pose proof (scores_below root g Hr Hs) as Ns.
    assert (K : dot d g g <= root * norm d g * sqrt (INR n) * (most * sqrt (INR n)) / INR n).
    { rewrite E. apply Rmult_le_compat_r; [nonneg |]. eapply Rle_trans; [apply dot_below | monotone]. }
    replace (_ / INR n) with (root * most * norm d g * (sqrt (INR n) * sqrt (INR n) / INR n)) in K by (field; lra).
    rewrite Q, <- norm_square in K. replace (INR n / INR n) with 1 in K by (field; lra).
    assert (0 <= root * most) by nonneg. pose proof (norm_pos d g). nra.
  Qed.

  Lemma gradient_below root label radius w : 0 <= root -> (forall v, curvature v <= root * root * dot d v v) ->
    (forall j, (j < n)%nat -> Rabs (y j) <= label) -> norm d w <= radius ->
    norm d (gradient w) <= root * (root * radius + label).
  Proof.
    intros Hr Hs Hy Hw. pose proof (norm_pos d w). assert (0 <= label) by (specialize (Hy O some_rows); piecewise).
    apply combined_below; [easy | nonneg | easy |].
    eapply Rle_trans; [apply (norm_affine n _ 1 (scores w) label) |]; try lra.
    - intros j Hj. specialize (Hy j Hj). unfold scores. piecewise.
    - pose proof (scores_below root w Hr Hs).
      assert (root * norm d w * sqrt (INR n) <= root * radius * sqrt (INR n)) by monotone. lra.
  Qed.

  Lemma curvature_from_norms most : (forall j, (j < n)%nat -> norm d (x j) <= most) ->
    forall v, 0 <= curvature v <= most * most * dot d v v.
  Proof.
    intros H v. unfold curvature. pose proof (dot_pos n (scores v)). split; [nonneg |].
    replace (most * most * dot d v v) with (sum n (fun _ => (most * norm d v) * (most * norm d v)) / INR n)
      by (rewrite sum_const, <- norm_square; field; lra).
    apply Rmult_le_compat_r; [nonneg |]. apply sum_le. intros j Hj. specialize (H j Hj).
    assert (K : Rabs (scores v j) <= most * norm d v) by (eapply Rle_trans; [apply cauchy_schwarz | monotone]).
    revert K. generalize (most * norm d v). intros. piecewise; nra.
  Qed.

  (* The trace of mean(x xᵀ) is at most d·β. *)
  Lemma trace_below beta : (forall v, curvature v <= beta * dot d v v) ->
    sum n (fun j => dot d (x j) (x j)) <= INR n * (INR d * beta).
  Proof.
    intros H. unfold dot. rewrite sum_swap.
    replace (INR n * _) with (sum d (fun _ => beta * INR n)) by (rewrite sum_const; ring).
    apply sum_le. intros c Hc. set (e := fun k => if k =? c then 1 else 0).
    assert (E : forall v, dot d v e = v c).
    { intros. unfold dot, e. rewrite (sum_only d _ c Hc); [rewrite Nat.eqb_refl; ring |].
      intros k ->%Nat.eqb_neq. ring. }
    specialize (H e). rewrite E in H. unfold e at 2 in H. rewrite Nat.eqb_refl, Rmult_1_r in H.
    eapply Rle_trans; [| apply Rmult_le_compat_r; [nonneg | exact H]]. right. unfold curvature.
    unfold Rdiv. rewrite Rmult_assoc, Rinv_l, Rmult_1_r by lra. apply sum_ext. intros. unfold scores. now rewrite E.
  Qed.

  Definition smooth (w : vector) : R := mean P (fun j => (dot d (x j) w - y j) ^ 2) / 2 + l2 P / 2 * dot d w w.

  Lemma smooth_along w v t :
    smooth (fun c => 1 * w c + t * v c)
    = smooth w + t * (dot d v (gradient w) + l2 P * dot d w v) + t * t * ((curvature v + l2 P * dot d v v) / 2).
  Proof.
    unfold smooth, gradient, mean, curvature. rewrite dot_square, dot_combined. set (r := fun j => dot d (x j) w - y j).
    rewrite (sum_ext n _ (fun j => (1 * r j + t * scores v j) * (1 * r j + t * scores v j)))
      by (intros; unfold r, scores; rewrite dot_linear; ring).
    rewrite (sum_ext n (fun j => _ ^ 2) (fun j => r j * r j)) by (intros; unfold r; ring).
    pose proof (dot_square n 1 r t (scores v)) as E. unfold dot at 1 2 in E. rewrite E, (dot_comm n r). lra.
  Qed.

  Lemma first_order a k : (forall t, 0 < t <= 1 -> 0 <= t * a + t * t * k) -> 0 <= a.
  Proof.
    intros H. destruct (Rle_or_lt 0 a) as [| Ha]; [easy |]. pose proof (H 1 ltac:(lra)).
    assert (E : - a / (2 * k) * k = - a / 2) by (field; lra). set (t := - a / (2 * k)) in *.
    assert (Ht : 0 < t <= 1) by (split; nra). specialize (H t Ht). rewrite Rmult_assoc, E in H. nra.
  Qed.

  Theorem minimizer_is_fixed w : 0 < eta -> 0 <= l1 P -> minimizer P x y w ->
    forall c, (c < d)%nat -> step w c = w c.
  Proof.
    intros He Hl [Hw Hmin]. set (v := fun c => step w c - w c).
    assert (Hp := fun c Hc => prox_optimal (low P) (high P) (eta * l1 P) (descended w c) (w c) ltac:(nra) (Hw c Hc)).
    cbv zeta in Hp. fold (step w) in Hp. set (gain := sum d (fun c => Rabs (step w c)) - sum d (fun c => Rabs (w c))).
    assert (F : 0 <= dot d v (gradient w) + l2 P * dot d w v + l1 P * gain).
    { apply first_order with ((curvature v + l2 P * dot d v v) / 2). intros t Ht.
      assert (O : objective P x y w <= objective P x y (fun c => 1 * w c + t * v c)).
      { apply Hmin. intros c Hc. destruct (Hp c Hc) as [[L U] _], (Hw c Hc) as [L' U']. fold (step w c) in L, U.
        unfold v. split; [destruct (low P) | destruct (high P)]; simpl in *; try easy; nra. }
      change (smooth w + l1 P * sum d (fun c => Rabs (w c))
              <= smooth (fun c => 1 * w c + t * v c) + l1 P * sum d (fun c => Rabs (1 * w c + t * v c))) in O.
      rewrite smooth_along in O.
      assert (C : sum d (fun c => Rabs (1 * w c + t * v c)) <= sum d (fun c => Rabs (w c)) + t * gain).
      { unfold gain. rewrite <- sum_minus, <- sum_scale, <- sum_plus. apply sum_le. intros c _. unfold v.
        generalize (step w c). intros. piecewise; nra. }
      apply (Rmult_le_compat_l _ _ _ Hl) in C. lra. }
    assert (G : dot d v v + eta * (dot d v (gradient w) + l2 P * dot d w v + l1 P * gain) <= 0).
    { rewrite <- (sum_zero d (fun _ => 0)) by easy. unfold gain, dot.
      rewrite <- sum_minus, <- !sum_scale, <- !sum_plus, <- sum_scale, <- sum_plus. apply sum_le. intros c Hc.
      destruct (Hp c Hc) as [_ K]. fold (step w c) in K. unfold descended in K. unfold v. lra. }
    intros c Hc. pose proof (coordinate_below d v c Hc) as K. rewrite <- norm_square in G.
    assert (norm d v <= 0) by nra. unfold v in K at 1. clear - K H. piecewise.
  Qed.
End Descent.

Fixpoint repeated {State : Type} (next : State -> State -> Prop) (L : nat) (s s' : State) : Prop :=
  match L with O => s' = s | S k => exists middle, next s middle /\ repeated next k middle s' end.

(* If each step turns an error e into at most rho·e + delta, L steps leave at most
   rho^L·start + (1 − rho^L)·delta/(1 − rho). [close k e s] says that the state s errs by at most e after k steps. *)
Theorem errors_add_up {State : Type} (next : State -> State -> Prop) (close : nat -> R -> State -> Prop)
    rho delta floor start L :
  0 <= rho <= 1 -> 0 <= start -> 0 <= floor -> delta <= (1 - rho) * floor ->
  (forall k e e' s, e <= e' -> close k e s -> close k e' s) ->
  (forall k e s s', (k < L)%nat -> e <= start + floor -> close k e s -> next s s' ->
    close (S k) (rho * e + delta) s') ->
  forall s s', close O start s -> repeated next L s s' -> close L (rho ^ L * start + (1 - rho ^ L) * floor) s'.
Proof.
  intros Hr Hs Hf Hd Looser Step.
  assert (From : forall m k s s', (k + m = L)%nat -> close k (rho ^ k * start + (1 - rho ^ k) * floor) s ->
                 repeated next m s s' -> close L (rho ^ L * start + (1 - rho ^ L) * floor) s').
  { induction m as [| m IH]; simpl; intros k s s' E C; [intros ->; now rewrite <- E, Nat.add_0_r |].
    intros (middle & N & Rest). apply (IH (S k) middle); [lia | | easy].
    assert (0 <= rho ^ k <= 1) by (split; [apply pow_le | rewrite <- (pow1 k); apply pow_incr]; lra).
    eapply Looser; [| eapply Step; [lia | | exact C | exact N]]; simpl; nra. }
  intros s s' C. apply (From L O); [easy | revert C; apply Looser; simpl; lra].
Qed.
