(* What a row of weights, a pair of heads and an MLP compute, with their rounding. *)
From Tfcompile Require Export Rounding.

Definition row := list (nat * Q).
Definition row_of (m : matrix) (r : nat) : row := nth r m [].
Definition fits (n : nat) (r : row) : Prop := forall e, In e r -> (fst e < n)%nat.
Definition linear (r : row) (v : vector) : R := over r (fun e => snd e * v (fst e)).
Definition weighed (r : row) (size : vector) : R := over r (fun e => Rabs (snd e) * size (fst e)).

Lemma row_present m r e rest : row_of m r = e :: rest -> (r < length m)%nat.
Proof. unfold row_of. intros H. destruct (le_lt_dec (length m) r); [now rewrite nth_overflow in H | easy]. Qed.

Lemma row_terms m r n v : fits n (row_of m r) ->
  over (products n (entry m r) v) id = linear (row_of m r) v /\
  over (products n (entry m r) v) Rabs <= weighed (row_of m r) (fun c => Rabs (v c)) /\
  over (products n (entry m r) v) counts <= INR (length (row_of m r)).
Proof.
  rewrite !over_products. unfold entry, id. fold (row_of m r). induction (row_of m r) as [| [k p] l IH]; intros F.
  - simpl. rewrite !sum_zero; [lra | | |]; intros; [apply counts_zero; ring | piecewise | ring].
  - destruct IH as (E & M & C); [intros e He; apply F; now right |].
    assert (Only : forall f : vector, sum n (fun c => if k =? c then f c else 0) = f k).
    { intros f. rewrite (sum_only n _ k); [now rewrite Nat.eqb_refl | apply (F (k, p)); now left |].
      intros c Hc. destruct (Nat.eqb_spec k c); congruence. }
    cbn [length]. rewrite S_INR. unfold linear, weighed in *. cbn [over fold_right fst snd]. unfold over in *.
    repeat split.
    + rewrite <- E, <- (Only (fun c => p * v c)), <- sum_plus. apply sum_ext. intros c _. destruct (k =? c); ring.
    + eapply Rle_trans; [| apply Rplus_le_compat_l, M]. rewrite <- (Only (fun c => Rabs p * Rabs (v c))), <- sum_plus.
      apply sum_le. intros c _. destruct (k =? c); [| rewrite !Rplus_0_l; lra].
      rewrite <- Rabs_mult, Rmult_plus_distr_r. apply Rabs_triang.
    + eapply Rle_trans; [| apply Rplus_le_compat_r, C]. rewrite <- (Only (fun _ => 1)), <- sum_plus.
      apply sum_le. intros c _. destruct (k =? c); [| rewrite !Rplus_0_l; lra].
      match goal with |- counts ?a <= counts ?b + 1 => pose proof (counts_range a);
        pose proof (counts_range b) end. lra.
Qed.

Lemma blank_terms m r n v : row_of m r = [] -> over (products n (entry m r) v) counts <= 0.
Proof. intros E. pose proof (row_terms m r n v) as K. rewrite E in K. now apply K. Qed.

Lemma single_fits n c p : (c < n)%nat -> fits n [(c, p)].
Proof. now intros H e [<- | []]. Qed.

(* A neuron is its output weight and its input weights. *)
Definition neuron := (Q * row)%type.
Definition neurons (B : block) (c : nat) : list neuron :=
  map (fun e => (snd e, row_of (w1 B) (fst e))) (row_of (w2 B) c).
Definition fired (ns : list neuron) (v : vector) : R := over ns (fun e => fst e * relu (linear (snd e) v)).
Definition fan_in (ns : list neuron) : nat := list_max (map (fun e => length (snd e)) ns).
Definition depth (ns : list neuron) : nat := S (fan_in ns) + S (length ns).

Section Layers.
  Context `{Rounding}.
  Variables T D : nat.

  Lemma near_row k m r n start size x v s :
    accumulates arith start (products n (entry m r) v) s -> fits n (row_of m r) ->
    (forall e, In e (row_of m r) -> near k (size (fst e)) (x (fst e)) (v (fst e))) ->
    near (k + S (length (row_of m r))) (Rabs start + weighed (row_of m r) size + INR (length (row_of m r)) * tau)
         (start + linear (row_of m r) x) s.
  Proof.
    intros Acc F K. destruct (row_terms m r n v F) as (E & M & C). apply (near_accumulated _ _ _ _ _ _ _ Acc C).
    - rewrite E. apply near_plus; [apply near_exact, Rle_refl |]. apply near_over. intros. now apply near_scale, K.
    - assert (weighed (row_of m r) (fun c => Rabs (v c)) <= (1 + gamma k) * weighed (row_of m r) size).
      { revert K. generalize (row_of m r). unfold weighed. induction r0 as [| e l IH]; simpl; intros K; [lra |].
        rewrite Rmult_plus_distr_l. apply Rplus_le_compat; [| auto].
        pose proof (near_size _ _ _ _ (K e (or_introl eq_refl))). pose proof (Rabs_pos (snd e)). nra. }
      pose proof (gamma_pos k). pose proof (Rabs_pos start). nra.
  Qed.

  Lemma near_single k m r n c p size x v s : inner arith n (entry m r) v s -> row_of m r = [(c, p)] -> (c < n)%nat ->
    near k size x (v c) -> near (k + 2) (Rabs p * size + tau) (p * x) s.
  Proof.
    intros I E C N. apply (near_row k _ _ _ _ (fun _ => size) (fun _ => x)) in I; rewrite E in *.
    - eapply near_weaken; [exact I | easy | |]; unfold weighed, linear; simpl; rewrite ?Rabs_R0; lra.
    - now apply single_fits.
    - now intros e [<- | []].
  Qed.

  Lemma near_applied k m r c p size x v out : applies arith m D v out -> row_of m r = [(c, p)] -> (c < D)%nat ->
    near k size x (v c) -> near (k + 2) (Rabs p * size + tau) (p * x) (out r).
  Proof. intros App E. eapply near_single; [eapply App, row_present |]; exact E. Qed.

  (* The head's score of the token b at the token a may come out as s. *)
  Definition scored (H : head) (a b : vector) (s : R) : Prop :=
    exists q k, applies arith (wq H) D a q /\ applies arith (wk H) D b k /\ inner arith (length (wq H)) q k s.

  Lemma near_head h Hd out i r source k (size x : vector) most :
    attends arith T D h Hd out -> (i < T)%nat -> row_of (wv Hd) r = [(source, 1%Q)] -> (source < D)%nat ->
    (forall j, (j < T)%nat -> near k (size j - tau) (x j) (h j source) /\ size j <= most) ->
    exists s, (forall j, (j < T)%nat -> scored Hd (h i) (h j) (s j)) /\
      near (k + T + 5) (sum T (fun j => relu (s j) * size j) / INR T + (INR T * (most + 1) + 1) * tau)
           (sum T (fun j => relu (s j) * x j) / INR T) (out i r).
  Proof.
    intros (q & key & v & score & weight & mixed & before & after & Div & All) Hi Row Src Val.
    destruct (All i Hi) as (Q & _ & _ & Sc & Mix). exists (score i). split.
    { intros j Hj. exists (q i), (key j). repeat split; [easy | now apply All | now apply Sc]. }
    destruct (Mix r (row_present _ _ _ _ Row)) as [I Last]. pose proof tau_pos.
    assert (T1 : 1 <= INR T) by (apply (le_INR 1); lia).
    assert (B : 1 <= before /\ 1 <= after /\ INR T = before * after) by (destruct Div as [[-> ->] | [-> ->]]; lra).
    destruct B as (B & Af & ET).
    apply (near_inner (1 + (k + 2)) _ (fun j => / before * (relu (score i j) * size j) + most * tau)
                      (fun j => / before * (relu (score i j) * x j))) in I.
    - apply (near_scale (/ after)) in I. rewrite (Rmult_comm _ (mixed i r)) in I.
      eapply near_weaken; [exact (near_rounded _ _ _ _ _ I Last) | lia | |].
      + rewrite sum_plus, sum_const, sum_scale, Rabs_pos_eq by nonneg.
        assert (0 <= most) by (destruct (Val i Hi) as [N%near_pos ?]; lra).
        assert (/ after <= 1) by (rewrite <- Rinv_1; apply Rinv_le_contravar; lra).
        assert (/ after * (INR T * (most + 1) * tau) <= 1 * (INR T * (most + 1) * tau)) by monotone.
        unfold Rdiv. replace (/ INR T) with (/ before * / after) by (rewrite ET; field; lra). lra.
      + rewrite sum_scale, ET. field. lra.
    - intros j Hj. destruct (Val j Hj) as [V M], (All j Hj) as (_ & _ & App & _).
      eapply near_weaken; [apply near_times | easy | |].
      + eapply near_rounded; [apply (near_exact 0), Rle_refl | now apply Sc].
      + exact (near_applied _ _ _ _ _ _ _ _ _ App Row Src V).
      + rewrite RMicromega.Q2R_1, Rabs_R1, Rabs_pos_eq by nonneg. nra.
      + rewrite RMicromega.Q2R_1. lra.
  Qed.

  (* Two heads with opposite scores and opposite outputs add o times the mean of score times value. *)
  Theorem near_pair B H1 H2 h h' i c r o source ks k (s bound size x : vector) most :
    attention arith T D B h h' -> heads B = [H1; H2] -> (i < T)%nat -> (c < D)%nat -> (source < D)%nat ->
    row_of (wo H1) c = [(r, o)] -> row_of (wo H2) c = [(r, (- o)%Q)] ->
    row_of (wv H1) r = [(source, 1%Q)] -> row_of (wv H2) r = [(source, 1%Q)] ->
    (forall j, (j < T)%nat -> near k (size j - tau) (x j) (h j source) /\ size j <= most) ->
    (forall j t, (j < T)%nat -> scored H1 (h i) (h j) t -> near ks (bound j) (relu (s j)) (relu t)) ->
    (forall j t, (j < T)%nat -> scored H2 (h i) (h j) t -> near ks (bound j) (relu (- s j)) (relu t)) ->
    near (ks + ks + (k + T + 8))
         (Rabs (h i c) + Rabs o / INR T * sum T (fun j => bound j * size j) + 2 *
           (Rabs o * (INR T * (most + 1) + 1) + 1) * tau)
         (h i c + o / INR T * sum T (fun j => s j * x j)) (h' i c).
  Proof.
    intros (outs & Heads & Acc) E Hi Hc Src O1 O2 V1 V2 Val S1 S2. specialize (Acc i c Hi Hc). rewrite E in *.
    inversion_clear Heads as [| ? out1 ? rest A1 Rest] in Acc. inversion_clear Rest as [| ? out2 ? none A2 None] in Acc.
    simpl in Acc. rewrite app_nil_r in Acc. unfold written in Acc. simpl in Acc.
    destruct (near_head _ _ _ _ _ _ _ _ _ _ A1 Hi V1 Src Val) as (s1 & K1 & N1).
    destruct (near_head _ _ _ _ _ _ _ _ _ _ A2 Hi V2 Src Val) as (s2 & K2 & N2).
    destruct (row_terms (wo H1) c (length (wv H1)) (out1 i)) as (E1 & M1 & C1);
      [rewrite O1; eapply single_fits, row_present, V1 |].
    destruct (row_terms (wo H2) c (length (wv H2)) (out2 i)) as (E2 & M2 & C2);
      [rewrite O2; eapply single_fits, row_present, V2 |].
    rewrite O1 in E1, M1, C1. rewrite O2 in E2, M2, C2. unfold linear, weighed in E1, E2, M1, M2.
    simpl in E1, E2, M1, M2, C1, C2.
    rewrite Q2R_opp, ?Rabs_Ropp in E2, M2. pose proof tau_pos. assert (T1 : 0 < INR T) by (apply lt_0_INR; lia).
    assert (0 <= most) by (destruct (Val i Hi) as [N%near_pos ?]; lra).
    set (pad := (INR T * (most + 1) + 1) * tau) in *. assert (Pad : 0 <= pad) by (unfold pad; nonneg).
    apply (near_scale o) in N1. apply (near_scale (- o)) in N2. rewrite Rabs_Ropp in N2.
    pose proof (near_plus _ _ _ _ _ _ _ (near_exact (k + T + 5) _ _ (Rle_refl (Rabs (h i c))))
      (near_plus _ _ _ _ _ _ _ N1 N2)) as N.
    eapply (near_accumulated (k + T + 5) 2) in Acc; rewrite ?over_app.
    2: simpl; lra. 2: rewrite E1, E2, !Rplus_0_r; exact N.
    2: { apply near_size in N1, N2. rewrite Rabs_mult, ?Rabs_Ropp in N1, N2.
         pose proof (gamma_pos (k + T + 5)). pose proof (Rabs_pos (h i c)). nra. }
    clear N N1 N2 M1 M2 C1 C2 E1 E2. replace (k + T + 8)%nat with (k + T + 5 + 3)%nat by lia.
    assert (Each : forall j, (j < T)%nat -> near (ks + ks) (bound j) (s j) (relu (s1 j) - relu (s2 j)) /\
                   relu (s1 j) + relu (s2 j) <= (1 + gamma (ks + ks)) * bound j).
    { intros j Hj. pose proof (near_pos _ _ _ _ (S1 j _ Hj (K1 j Hj))).
      destruct (S1 j _ Hj (K1 j Hj)) as [P1 P2], (S2 j _ Hj (K2 j Hj)) as [P3 P4].
      assert (0 <= gamma ks * gamma ks * bound j) by nonneg. unfold near. rewrite gamma_plus.
      assert (Parts : s j = relu (s j) - relu (- s j) /\ relu (s j) + relu (- s j) <= bound j)
        by (clear - P1 P3; piecewise).
      pose proof (relu_pos (s j)). pose proof (relu_pos (- s j)). apply between in P2, P4.
      repeat split; try apply Rabs_le; lra. }
    assert (Size : forall j, (j < T)%nat -> Rabs (x j) <= size j)
      by (intros j Hj; destruct (Val j Hj) as [[? _] _]; lra).
    eapply near_then; [| apply Acc |].
    - eapply near_weaken with (k := (ks + ks)%nat)
        (m := Rabs (h i c) + Rabs (o / INR T) * sum T (fun j => bound j * size j)); [| easy | | reflexivity].
      + replace (o * _ + - o * _) with (o / INR T * sum T (fun j => (relu (s1 j) - relu (s2 j)) * x j)).
        * apply near_plus; [apply near_exact, Rle_refl |]. apply near_scale, near_sum. intros j Hj.
          rewrite <- (Nat.add_0_r (ks + ks)). apply near_times; [now apply Each | apply near_exact; auto].
        * rewrite (sum_ext T _ (fun j => relu (s1 j) * x j - relu (s2 j) * x j)), sum_minus by (intros; ring). lra.
      + unfold Rdiv. rewrite Rabs_mult, (Rabs_pos_eq (/ INR T)) by nonneg.
        assert (0 <= 2 * (Rabs o * (INR T * (most + 1) + 1) + 1) * tau) by nonneg. lra.
    - assert (K : sum T (fun j => relu (s1 j) * size j) + sum T (fun j => relu (s2 j) * size j)
                  <= (1 + gamma (ks + ks)) * sum T (fun j => bound j * size j)).
      { rewrite <- sum_plus, <- sum_scale. apply sum_le. intros j Hj. destruct (Each j Hj) as [_ ?].
        specialize (Size j Hj). pose proof (Rabs_pos (x j)). nra. }
      apply (Rmult_le_compat_l (Rabs o / INR T)) in K; [| nonneg].
      assert (0 <= gamma (ks + ks) * (Rabs (h i c) + 2 * (Rabs o * pad + tau))) by nonneg. simpl INR.
      unfold pad in *. lra.
  Qed.

  Lemma attention_keeps B h h' i c : attention arith T D B h h' -> (i < T)%nat -> (c < D)%nat ->
    (forall Hd, In Hd (heads B) -> row_of (wo Hd) c = []) -> h' i c = h i c.
  Proof.
    intros (outs & _ & Acc) Hi Hc K. apply (accumulates_nothing _ _ _ (Acc i c Hi Hc)). clear Acc. revert outs.
    induction (heads B) as [| Hd rest IH]; intros [| out outs]; simpl; try lra. rewrite over_app.
    pose proof (blank_terms (wo Hd) c (length (wv Hd)) (out i) (K Hd (or_introl eq_refl))).
    specialize (IH (fun H' I => K H' (or_intror I)) outs). unfold written at 1. simpl. lra.
  Qed.

  Lemma mlp_keeps B h h' c : mlp arith D B h h' -> (c < D)%nat -> row_of (w2 B) c = [] -> h' c = h c.
  Proof. intros (pre & _ & Acc) Hc K. now apply (accumulates_nothing _ _ _ (Acc c Hc)), blank_terms. Qed.

  (* The size of the terms that these neurons add to a channel. *)
  Definition terms_of (ns : list neuron) (size : vector) : R :=
    over ns (fun e => Rabs (fst e) * (weighed (snd e) size + INR (length (snd e)) * tau)) + INR (length ns) * tau.

  Theorem near_mlp B h h' c : mlp arith D B h h' -> (c < D)%nat -> fits (length (w1 B)) (row_of (w2 B) c) ->
    (forall r, In r (w1 B) -> fits D r) ->
    near (depth (neurons B c)) (Rabs (h c) + terms_of (neurons B c) (fun a => Rabs (h a)))
      (h c + fired (neurons B c) h) (h' c).
  Proof.
    intros (pre & App & Acc) Hc F2 F1. specialize (Acc c Hc).
    apply (near_row (S (fan_in (neurons B c))) _ _ _ _
             (fun f => weighed (row_of (w1 B) f) (fun a => Rabs (h a)) + INR (length (row_of (w1 B) f)) * tau)
             (fun f => relu (linear (row_of (w1 B) f) h))) in Acc; [| easy |].
    - unfold depth, terms_of, fired. unfold neurons at 2 3 4 5.
      rewrite !over_map, map_length, <- Rplus_assoc. exact Acc.
    - intros e He. apply near_relu. specialize (App _ (F2 e He)).
      apply (near_row 0 _ _ _ _ (fun a => Rabs (h a)) h) in App;
        [| apply F1, nth_In, F2, He | intros; apply near_exact, Rle_refl].
      eapply near_weaken; [exact App | | rewrite Rabs_R0; lra | lra]. apply le_n_S.
      apply (proj1 (Forall_forall _ _) (proj1 (list_max_le _ _) (le_n (fan_in (neurons B c))))).
      unfold neurons. rewrite map_map. now apply (in_map (fun e => length (row_of (w1 B) (fst e)))).
  Qed.
End Layers.
