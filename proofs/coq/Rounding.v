(* The error of rounded sums and products. *)
From Tfcompile Require Export Vectors.

Definition over {X : Type} (l : list X) (f : X -> R) : R := fold_right (fun x rest => f x + rest) 0 l.

Lemma over_app {X} (a b : list X) f : over (a ++ b) f = over a f + over b f.
Proof. induction a; simpl; lra. Qed.
Lemma over_map {X Y} (g : X -> Y) l f : over (map g l) f = over l (fun x => f (g x)).
Proof. induction l; simpl; lra. Qed.
Lemma over_permuted {X} (a b : list X) f : Permutation a b -> over a f = over b f.
Proof. induction 1; simpl; lra. Qed.
Lemma over_le {X} (l : list X) f g : (forall x, In x l -> f x <= g x) -> over l f <= over l g.
Proof. induction l; simpl; intros H; [lra | apply Rplus_le_compat; auto]. Qed.
Lemma over_ext {X} (l : list X) f g : (forall x, In x l -> f x = g x) -> over l f = over l g.
Proof. induction l; simpl; intros H; [lra | f_equal; auto]. Qed.
Lemma over_pos {X} (l : list X) f : (forall x, 0 <= f x) -> 0 <= over l f.
Proof. intros H. induction l; simpl; [lra | specialize (H a); lra]. Qed.
Lemma over_abs l : Rabs (over l id) <= over l Rabs.
Proof. induction l; simpl; [| unfold id at 1]; piecewise. Qed.
Lemma over_products n a b f : over (products n a b) f = sum n (fun c => f (a c * b c)).
Proof. unfold products. induction n; [easy |]. rewrite seq_S, map_app, over_app, IHn. simpl. lra. Qed.

(* 1 for a term that is not zero. Only those cost a rounding. *)
Definition counts (x : R) : R := if Req_EM_T x 0 then 0 else 1.
Lemma counts_range x : 0 <= counts x <= 1.
Proof. unfold counts. destruct Req_EM_T; lra. Qed.
Lemma counts_zero x : x = 0 -> counts x = 0.
Proof. unfold counts. destruct Req_EM_T; lra. Qed.

(* tau turns an underflow into a relative error: it is added to the size of whatever may underflow. *)
Class Rounding := {
  arith : arithmetic; tau : R;
  u_pos : 0 <= unit_roundoff arith; tau_pos : 0 <= tau; tau_covers : underflow arith <= unit_roundoff arith * tau }.
#[export] Hint Resolve u_pos tau_pos : signs.

Section Rounding.
  Context `{Rounding}.
  Notation u := (Q2R (unit_roundoff arith)).

  (* The relative error of k roundings. *)
  Definition gamma (k : nat) : R := (1 + u) ^ k - 1.

  Lemma gamma_pos k : 0 <= gamma k.
  Proof. pose proof u_pos. pose proof (pow_R1_Rle (1 + u) k). unfold gamma. lra. Qed.
  Hint Resolve gamma_pos : signs.
  Lemma gamma_le k k' : (k <= k')%nat -> gamma k <= gamma k'.
  Proof. intros K. pose proof u_pos. apply Rplus_le_compat_r, Rle_pow; [lra | easy]. Qed.
  Lemma gamma_plus k k' : gamma (k + k') = gamma k + gamma k' * (1 + gamma k).
  Proof. unfold gamma. rewrite pow_add. ring. Qed.
  Lemma gamma_next k : gamma (S k) = gamma k + u * (1 + gamma k).
  Proof. unfold gamma. simpl. ring. Qed.
  Lemma gamma_zero : gamma 0 = 0.
  Proof. unfold gamma. simpl. ring. Qed.

  (* y stands for x, a sum of terms of the size m that have each passed through k roundings. *)
  Definition near (k : nat) (m x y : R) : Prop := Rabs x <= m /\ Rabs (y - x) <= gamma k * m.

  Lemma near_pos k m x y : near k m x y -> 0 <= m.
  Proof. intros [K _]. pose proof (Rabs_pos x). lra. Qed.
  Lemma near_size k m x y : near k m x y -> Rabs y <= (1 + gamma k) * m.
  Proof. intros []. piecewise. Qed.
  Lemma near_exact k m x : Rabs x <= m -> near k m x x.
  Proof. intros K. split; [easy |]. pose proof (Rabs_pos x). assert (0 <= gamma k * m) by nonneg. piecewise. Qed.
  Lemma near_weaken k m x k' m' x' y : near k m x y -> (k <= k')%nat -> m <= m' -> x = x' -> near k' m' x' y.
  Proof.
    intros N K%gamma_le M <-. pose proof (near_pos _ _ _ _ N). destruct N as [? N].
    split; [lra | eapply Rle_trans; [exact N | monotone]].
  Qed.
  Lemma near_then k k' m m' x y z :
    near k m x y -> Rabs (z - y) <= gamma k' * m' -> m' <= (1 + gamma k) * m -> near (k + k') m x z.
  Proof.
    intros [X Y] Z M. split; [easy |]. rewrite gamma_plus.
    apply (Rmult_le_compat_l _ _ _ (gamma_pos k')) in M. clear X. piecewise.
  Qed.
  Lemma near_plus k m m' x x' y y' : near k m x y -> near k m' x' y' -> near k (m + m') (x + x') (y + y').
  Proof. intros [X Y] [X' Y']. split; [clear Y Y' | clear X X']; piecewise. Qed.
  Lemma near_times k k' m m' x x' y y' : near k m x y -> near k' m' x' y' -> near (k + k') (m * m') (x * x') (y * y').
  Proof.
    intros N [X' Y']. pose proof (near_size _ _ _ _ N). destruct N as [X Y]. split; [rewrite Rabs_mult; monotone |].
    replace (y * y' - x * x') with ((y - x) * x' + y * (y' - x')) by ring.
    eapply Rle_trans; [apply Rabs_triang |]. rewrite !Rabs_mult, gamma_plus.
    apply Rle_trans with (gamma k * m * m' + (1 + gamma k) * m * (gamma k' * m')); [monotone | lra].
  Qed.
  Lemma near_scale p k m x y : near k m x y -> near k (Rabs p * m) (p * x) (p * y).
  Proof. apply (near_times 0), near_exact, Rle_refl. Qed.
  Lemma near_relu k m x y : near k m x y -> near k m (relu x) (relu y).
  Proof. intros [X Y]. split; [clear Y | clear X]; piecewise. Qed.
  Lemma near_sum k n m x y : (forall c, (c < n)%nat -> near k (m c) (x c) (y c)) ->
    near k (sum n m) (sum n x) (sum n y).
  Proof. induction n; simpl; intros K; [apply near_exact; piecewise | apply near_plus; auto]. Qed.
  Lemma near_over {X} k (l : list X) m x y :
    (forall e, In e l -> near k (m e) (x e) (y e)) -> near k (over l m) (over l x) (over l y).
  Proof. induction l; simpl; intros K; [apply near_exact; piecewise | apply near_plus; auto]. Qed.

  Lemma near_rounded k m x y z : near k m x y -> rounds arith y z -> near (S k) (m + tau) x z.
  Proof.
    intros N [Z _]. pose proof tau_pos. pose proof tau_covers. pose proof (near_size _ _ _ _ N) as Y.
    rewrite <- Nat.add_1_r. apply near_then with (Rabs y + tau) y.
    - eapply near_weaken; eauto; lra.
    - rewrite gamma_next, gamma_zero. lra.
    - pose proof (gamma_pos k). nra.
  Qed.

  Lemma total_error l s : total arith l s -> exists N, over l counts = INR N /\ (N = O -> s = 0) /\
    Rabs (s - over l id) <= gamma (pred N) * over l Rabs.
  Proof.
    induction 1 as [x | l p q a b s Perm _ (M & CM & ZM & EM) _ (N & CN & ZN & EN) (E & Za & Zb)].
    - unfold over, counts, id. simpl. destruct Req_EM_T; [exists O | exists 1%nat]; simpl; rewrite gamma_zero;
        (repeat split; [lra | easy | piecewise]).
    - exists (M + N)%nat. rewrite !(over_permuted _ _ _ Perm), !over_app, plus_INR.
      split; [lra |]. split; [intros; rewrite Za, ZN; auto; try apply ZM; lia |].
      pose proof (over_abs p) as Ap. pose proof (over_abs q) as Aq.
      pose proof (over_pos p Rabs Rabs_pos). pose proof (over_pos q Rabs Rabs_pos).
      assert (Both : forall k, (pred M <= k)%nat -> (pred N <= k)%nat ->
                     near k (over p Rabs + over q Rabs) (over p id + over q id) (a + b)).
      { intros k KM%gamma_le KN%gamma_le. apply near_plus; (split; [easy |]); nra. }
      destruct M as [| M]; [| destruct N as [| N]].
      + replace s with (a + b) by (rewrite Za, ZM; auto; lra). apply Both; lia.
      + replace s with (a + b) by (rewrite Zb, ZN; auto; lra). apply Both; lia.
      + specialize (Both (M + N)%nat ltac:(lia) ltac:(lia)). replace (pred (S M + S N)) with (M + N + 1)%nat by lia.
        eapply near_then; [exact Both | | exact (near_size _ _ _ _ Both)]. rewrite gamma_next, gamma_zero. lra.
  Qed.

  (* In any order, a sum with N + 1 terms that are not zero errs by at most gamma N times the sum of their sizes. *)
  Theorem rounded_sum l s N : total arith l s -> over l counts <= INR N + 1 ->
    Rabs (s - over l id) <= gamma N * over l Rabs.
  Proof.
    intros (M & C & _ & E)%total_error K. rewrite C, <- S_INR in K. apply INR_le in K.
    eapply Rle_trans; [exact E |]. apply Rmult_le_compat_r; [apply over_pos, Rabs_pos | apply gamma_le; lia].
  Qed.

  Lemma rounded_terms terms rounded : Forall2 (rounds arith) terms rounded ->
    over rounded counts <= over terms counts /\
    Rabs (over rounded id - over terms id) <= u * (over terms Rabs + over terms counts * tau) /\
    over rounded Rabs <= over terms Rabs + u * (over terms Rabs + over terms counts * tau).
  Proof.
    pose proof tau_covers. induction 1 as [| x y l l' [E Z] _ (C & S & M)]; simpl; [piecewise |].
    change (id x) with x. change (id y) with y.
    assert (K : counts y <= counts x /\ Rabs (y - x) <= u * (Rabs x + counts x * tau)).
    { pose proof (counts_range y). unfold counts at 2 3. destruct Req_EM_T as [e |]; [| lra].
      rewrite (Z e), e, counts_zero, Rminus_0_r, Rabs_R0; lra. }
    clear E Z. destruct K. repeat split; piecewise.
  Qed.

  Lemma accumulates_nothing start terms s : accumulates arith start terms s -> over terms counts <= 0 -> s = start.
  Proof.
    intros (rounded & (C & _)%rounded_terms & T) K. apply (rounded_sum _ _ 0) in T.
    - assert (Z : over rounded counts <= 0 -> over rounded id = 0).
      { clear. induction rounded as [| x l IH]; simpl; [easy |]. unfold counts at 1, id at 1.
        pose proof (over_pos l counts (fun x => proj1 (counts_range x))). destruct Req_EM_T; lra. }
      rewrite gamma_zero, Rmult_0_l in T. simpl in T. rewrite Z in T by lra. unfold id in T. piecewise.
    - simpl. pose proof (counts_range start). lra.
  Qed.

  Lemma near_accumulated k N m x start terms s : accumulates arith start terms s -> over terms counts <= INR N ->
    near k m x (start + over terms id) -> Rabs start + over terms Rabs <= (1 + gamma k) * m ->
    near (k + S N) (m + INR N * tau) x s.
  Proof.
    intros (rounded & (C & E & M)%rounded_terms & T) K X Size. pose proof u_pos.
    apply (rounded_sum _ _ N) in T; [| simpl; pose proof (counts_range start); lra]. simpl in T.
    change (id start) with start in T.
    assert (Pad : 0 <= INR N * tau) by nonneg. set (all := Rabs start + over terms Rabs + INR N * tau).
    assert (U : u * (over terms Rabs + over terms counts * tau) <= u * all).
    { apply Rmult_le_compat_l; [easy |]. assert (over terms counts * tau <= INR N * tau) by monotone.
      pose proof (Rabs_pos start). unfold all. lra. }
    apply near_then with all (start + over terms id).
    - eapply near_weaken; eauto; lra.
    - assert (G : gamma N * (Rabs start + over rounded Rabs) <= gamma N * ((1 + u) * all)).
      { apply Rmult_le_compat_l; [nonneg | unfold all in *; lra]. }
      rewrite gamma_next. replace (s - (start + over terms id))
        with (s - (start + over rounded id) + (over rounded id - over terms id)) by ring.
      eapply Rle_trans; [apply Rabs_triang | lra].
    - pose proof (gamma_pos k). unfold all. nra.
  Qed.

  Lemma near_inner k n m x a b s : inner arith n a b s -> (forall c, (c < n)%nat -> near k (m c) (x c) (a c * b c)) ->
    near (k + S n) (sum n m + INR n * tau) (sum n x) s.
  Proof.
    intros I K. apply (near_accumulated _ _ _ _ _ _ _ I); rewrite over_products.
    - rewrite <- (Rmult_1_r (INR n)), <- sum_const. apply sum_le. intros. apply counts_range.
    - rewrite Rplus_0_l. now apply near_sum.
    - rewrite Rabs_R0, Rplus_0_l, <- sum_scale. apply sum_le. intros c Hc. eapply near_size, K, Hc.
  Qed.
End Rounding.
#[export] Hint Resolve gamma_pos : signs.
