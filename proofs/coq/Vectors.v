(* Sums and Euclidean norms. *)
From Coq Require Export Lra Lia Psatz.
From Tfcompile Require Export Statement.

(* Decides goals that are linear but for absolute values, maxima and minima. *)
Ltac piecewise :=
  unfold relu, Rabs, Rmax, Rmin in *;
  repeat match goal with
  | |- context [Rle_dec ?a ?b] => destruct (Rle_dec a b)
  | |- context [Rcase_abs ?a] => destruct (Rcase_abs a)
  | _ : context [Rle_dec ?a ?b] |- _ => destruct (Rle_dec a b)
  | _ : context [Rcase_abs ?a] |- _ => destruct (Rcase_abs a)
  end; try lra.

(* Proves 0 <= e from the signs of the parts of e. *)
Create HintDb signs.
Ltac nonneg :=
  solve [ assumption | apply Rabs_pos | apply pos_INR | apply sqrt_pos | apply Rmax_r | auto 2 with signs | lra
        | apply Rplus_le_le_0_compat; nonneg | apply Rmult_le_pos; nonneg
        | apply Rlt_le, Rinv_0_lt_compat; first [assumption | lra] ].

(* Proves e <= e' for sums and products of the same shape, from inequalities between their parts. *)
Ltac monotone :=
  solve [ apply Rle_refl | assumption | apply Rplus_le_compat; monotone
        | apply Rmult_le_compat_l; [nonneg | monotone] | apply Rmult_le_compat_r; [nonneg | monotone]
        | apply Rmult_le_compat; [nonneg | nonneg | monotone | monotone] | lra ].

Lemma between t k : Rabs t <= k -> - k <= t <= k.
Proof. intros. piecewise. Qed.
Lemma relu_pos t : 0 <= relu t.
Proof. apply Rmax_r. Qed.
Lemma norm_pos n a : 0 <= norm n a.
Proof. apply sqrt_pos. Qed.
#[export] Hint Resolve relu_pos norm_pos : signs.

Lemma sum_ext n a b : (forall c, (c < n)%nat -> a c = b c) -> sum n a = sum n b.
Proof. induction n; simpl; intros H; [easy | rewrite IHn, H; auto]. Qed.
Lemma sum_le n a b : (forall c, (c < n)%nat -> a c <= b c) -> sum n a <= sum n b.
Proof. induction n; simpl; intros H; [lra | apply Rplus_le_compat; auto]. Qed.
Lemma sum_plus n a b : sum n (fun c => a c + b c) = sum n a + sum n b.
Proof. induction n; simpl; lra. Qed.
Lemma sum_minus n a b : sum n (fun c => a c - b c) = sum n a - sum n b.
Proof. induction n; simpl; lra. Qed.
Lemma sum_scale n k a : sum n (fun c => k * a c) = k * sum n a.
Proof. induction n; simpl; lra. Qed.
Lemma sum_const n k : sum n (fun _ => k) = INR n * k.
Proof. induction n; [simpl; lra | rewrite S_INR; simpl; lra]. Qed.
Lemma sum_zero n a : (forall c, (c < n)%nat -> a c = 0) -> sum n a = 0.
Proof. intros H. rewrite (sum_ext _ _ _ H), sum_const. lra. Qed.
Lemma sum_pos n a : (forall c, (c < n)%nat -> 0 <= a c) -> 0 <= sum n a.
Proof. intros H. apply sum_le in H. rewrite sum_const in H. lra. Qed.
Lemma sum_swap n m f : sum n (fun i => sum m (f i)) = sum m (fun j => sum n (fun i => f i j)).
Proof. induction n; simpl; [now rewrite sum_zero | now rewrite sum_plus, IHn]. Qed.
Lemma sum_abs n a b : (forall c, (c < n)%nat -> Rabs (a c) <= b c) -> Rabs (sum n a) <= sum n b.
Proof.
  induction n; simpl; intros H; [rewrite Rabs_R0; lra |].
  eapply Rle_trans; [apply Rabs_triang | apply Rplus_le_compat; auto].
Qed.
Lemma sum_only n a k : (k < n)%nat -> (forall c, c <> k -> a c = 0) -> sum n a = a k.
Proof.
  intros Hk H. induction n; [lia |]. simpl. destruct (Nat.eq_dec k n) as [-> | ].
  - rewrite sum_zero; [lra | intros; apply H; lia].
  - rewrite IHn, (H n) by lia. lra.
Qed.
Lemma sum_term n a k : (k < n)%nat -> (forall c, 0 <= a c) -> a k <= sum n a.
Proof.
  intros Hk H. induction n; [lia |]. simpl. pose proof (sum_pos n a (fun c _ => H c)). pose proof (H n).
  destruct (Nat.eq_dec k n) as [-> | ]; [lra |]. assert (a k <= sum n a) by (apply IHn; lia). lra.
Qed.

Lemma dot_comm n a b : dot n a b = dot n b a.
Proof. apply sum_ext; intros; ring. Qed.
Lemma dot_pos n a : 0 <= dot n a a.
Proof. apply sum_pos; intros; nra. Qed.
Lemma dot_linear n x p a q b : dot n x (fun c => p * a c + q * b c) = p * dot n x a + q * dot n x b.
Proof. unfold dot. induction n; simpl; lra. Qed.
Lemma dot_minus n x a b : dot n x (fun c => a c - b c) = dot n x a - dot n x b.
Proof. unfold dot. induction n; simpl; lra. Qed.
Lemma dot_square n p a q b :
  dot n (fun c => p * a c + q * b c) (fun c => p * a c + q * b c)
  = p * p * dot n a a + 2 * p * q * dot n a b + q * q * dot n b b.
Proof. unfold dot. induction n; simpl; lra. Qed.
Lemma norm_square n a : norm n a * norm n a = dot n a a.
Proof. apply sqrt_sqrt, dot_pos. Qed.
Lemma norm_below n a k : 0 <= k -> dot n a a <= k * k -> norm n a <= k.
Proof. rewrite <- norm_square. pose proof (norm_pos n a). nra. Qed.
Lemma norm_ext n a b : (forall c, (c < n)%nat -> a c = b c) -> norm n a = norm n b.
Proof. intros H. unfold norm. f_equal. apply sum_ext. intros. now rewrite H. Qed.
Lemma coordinate_below n a c : (c < n)%nat -> Rabs (a c) <= norm n a.
Proof.
  intros H. pose proof (sum_term n (fun c => a c * a c) c H ltac:(intros; simpl; nra)) as K.
  fold (dot n a a) in K. rewrite <- norm_square in K. pose proof (norm_pos n a). piecewise; nra.
Qed.

Theorem cauchy_schwarz n a b : Rabs (dot n a b) <= norm n a * norm n b.
Proof.
  pose proof (norm_pos n a) as Ha. pose proof (norm_pos n b) as Hb.
  destruct (Req_dec (norm n a * norm n b) 0) as [Z | Z].
  - rewrite Z. unfold dot. rewrite sum_zero; [rewrite Rabs_R0; lra |]. intros c Hc.
    pose proof (coordinate_below n a c Hc). pose proof (coordinate_below n b c Hc).
    assert (K : Rabs (a c * b c) <= norm n a * norm n b) by (rewrite Rabs_mult; monotone).
    clear - K Z. piecewise.
  - pose proof (dot_pos n (fun c => norm n b * a c + norm n a * b c)) as P.
    pose proof (dot_pos n (fun c => norm n b * a c + - norm n a * b c)) as M.
    rewrite dot_square, <- !norm_square in P, M.
    assert (0 <= norm n a * norm n b) by nonneg. apply Rabs_le.
    split; apply Rmult_le_reg_l with (norm n a * norm n b); lra.
Qed.
Lemma dot_below n a b : dot n a b <= norm n a * norm n b.
Proof. eapply Rle_trans; [apply Rle_abs | apply cauchy_schwarz]. Qed.

(* The triangle inequality, for a vector that is bounded coordinate by coordinate. *)
Lemma norm_two n v p a q b : 0 <= p -> 0 <= q ->
  (forall c, (c < n)%nat -> Rabs (v c) <= p * Rabs (a c) + q * Rabs (b c)) ->
  norm n v <= p * norm n a + q * norm n b.
Proof.
  intros Hp Hq H. apply norm_below; [nonneg |].
  assert (E : forall f, norm n (fun c => Rabs (f c)) = norm n f).
  { intros f. unfold norm. f_equal. apply sum_ext. intros. piecewise. }
  rewrite <- (E a), <- (E b). set (a' := fun c => Rabs (a c)). set (b' := fun c => Rabs (b c)).
  apply Rle_trans with (dot n (fun c => p * a' c + q * b' c) (fun c => p * a' c + q * b' c)).
  - apply sum_le. intros c Hc. specialize (H c Hc). apply Rle_trans with (Rabs (v c) * Rabs (v c)); [| monotone].
    clear. piecewise.
  - rewrite dot_square, <- !norm_square. pose proof (dot_below n a' b').
    assert (p * q * dot n a' b' <= p * q * (norm n a' * norm n b')) by monotone. lra.
Qed.
Lemma norm_triangle n v a b : (forall c, (c < n)%nat -> v c = a c + b c) -> norm n v <= norm n a + norm n b.
Proof.
  intros H. eapply Rle_trans; [apply (norm_two n v 1 a 1 b) |]; try lra.
  intros c Hc. rewrite H by easy. piecewise.
Qed.
Lemma norm_affine n v p a q : 0 <= p -> 0 <= q ->
  (forall c, (c < n)%nat -> Rabs (v c) <= p * Rabs (a c) + q) -> norm n v <= p * norm n a + q * sqrt (INR n).
Proof.
  intros Hp Hq H. replace (sqrt (INR n)) with (norm n (fun _ => 1)).
  - apply norm_two; auto. intros. rewrite Rabs_R1, Rmult_1_r. auto.
  - unfold norm, dot. rewrite sum_const. f_equal. ring.
Qed.
Lemma norm_scaled n v p a : 0 <= p -> (forall c, (c < n)%nat -> Rabs (v c) <= p * Rabs (a c)) ->
  norm n v <= p * norm n a.
Proof.
  intros Hp H. eapply Rle_trans; [apply (norm_affine n v p a 0) |]; try lra.
  intros c Hc. specialize (H c Hc). lra.
Qed.
Lemma norm_uniform n v q : 0 <= q -> (forall c, (c < n)%nat -> Rabs (v c) <= q) -> norm n v <= q * sqrt (INR n).
Proof.
  intros Hq H. eapply Rle_trans; [apply (norm_affine n v 0 v q) |]; try lra.
  intros c Hc. specialize (H c Hc). lra.
Qed.
Lemma norm_sum n m (k : vector) (f : nat -> vector) :
  norm n (fun c => sum m (fun j => k j * f j c)) <= sum m (fun j => Rabs (k j) * norm n (f j)).
Proof.
  induction m; simpl.
  - rewrite <- (Rmult_0_l (sqrt (INR n))) at 1. apply norm_uniform; intros; [| rewrite Rabs_R0]; lra.
  - eapply Rle_trans; [apply norm_triangle; reflexivity |]. apply Rplus_le_compat; [easy |].
    apply norm_scaled; [nonneg | intros; rewrite Rabs_mult; lra].
Qed.
Lemma sqrt_below a k : 0 <= k -> a <= k * k -> sqrt a <= k.
Proof. intros Hk H. rewrite <- (sqrt_square k Hk). now apply sqrt_le_1_alt. Qed.
Lemma norm_zero n v : (forall c, (c < n)%nat -> v c = 0) -> norm n v = 0.
Proof. intros H. unfold norm, dot. rewrite sum_zero; [apply sqrt_0 |]. intros c Hc. rewrite H by easy. ring. Qed.

(* Bounds on norms, to be chained along the shape of a vector. *)
Lemma below_ext n a b k : norm n a <= k -> (forall c, (c < n)%nat -> b c = a c) -> norm n b <= k.
Proof. intros H E. now rewrite (norm_ext n b a). Qed.
Lemma below_plus n a b k l : norm n a <= k -> norm n b <= l -> norm n (fun c => a c + b c) <= k + l.
Proof. intros. eapply Rle_trans; [apply norm_triangle; reflexivity | lra]. Qed.
Lemma below_times n p a k : norm n a <= k -> norm n (fun c => p * a c) <= Rabs p * k.
Proof.
  intros. apply Rle_trans with (Rabs p * norm n a); [| monotone].
  apply norm_scaled; [nonneg | intros; rewrite Rabs_mult; lra].
Qed.
Lemma below_smaller n a b k : norm n a <= k -> (forall c, (c < n)%nat -> Rabs (b c) <= Rabs (a c)) -> norm n b <= k.
Proof.
  intros H E. apply Rle_trans with (1 * norm n a); [| lra]. apply norm_scaled; [lra |]. intros. rewrite Rmult_1_l. auto.
Qed.
Lemma below_abs n a k : norm n a <= k -> norm n (fun c => Rabs (a c)) <= k.
Proof. intros H. apply (below_smaller _ _ _ _ H). intros. rewrite Rabs_Rabsolu. lra. Qed.
Lemma below_uniform n v q root : 0 <= q -> sqrt (INR n) <= root ->
  (forall c, (c < n)%nat -> Rabs (v c) <= q) -> norm n v <= q * root.
Proof. intros. eapply Rle_trans; [apply (norm_uniform n v q); auto | monotone]. Qed.
Lemma below_const n q root : 0 <= q -> sqrt (INR n) <= root -> norm n (fun _ => q) <= q * root.
Proof. intros. apply below_uniform; auto. intros. piecewise. Qed.
