(* The two pairs of heads: one adds a multiple of the gradient, and the other writes the prediction.
   The channels start with x, then y, the constant 1, and a flag that is 1 at the query. *)
From Tfcompile Require Export Descent Layers Rationals.

Section Heads.
  Variables (P : problem) (D state : nat).
  Notation d := (features P).
  Notation n := (rows P).

  (* The score is sign·(⟨x, w⟩ − y) − mask·flag, and gain·x is added to the register at [target]. *)
  Definition gradient_head (target : nat) (sign mask gain : Q) (H : head) : Prop :=
    length (wq H) = S (S d) /\
    row_of (wq H) d = [(S d, sign)] /\ row_of (wk H) d = [(d, (-1)%Q)] /\
    row_of (wq H) (S d) = [(S d, 1%Q)] /\ row_of (wk H) (S d) = [(S (S d), (- mask)%Q)] /\
    forall c, (c < d)%nat ->
      row_of (wq H) c = [((state + c)%nat, sign)] /\ row_of (wk H) c = [(c, 1%Q)] /\
      row_of (wv H) c = [(c, 1%Q)] /\ row_of (wo H) (target + c) = [(c, gain)].

  (* The score is sign·⟨x, w⟩, for the attending token's x and the other's w. It is added to [output]. *)
  Definition prediction_head (output : nat) (sign : Q) (H : head) : Prop :=
    length (wq H) = d /\ row_of (wv H) 0 = [(S d, 1%Q)] /\ row_of (wo H) output = [(O, sign)] /\
    forall c, (c < d)%nat -> row_of (wq H) c = [(c, sign)] /\ row_of (wk H) c = [((state + c)%nat, 1%Q)].

  Context `{Rounding}.
  Variables (x : nat -> vector) (y : vector) (root longest typical : R).

  Definition embedded (i : nat) (h : vector) : Prop :=
    (forall c, (c <= d)%nat -> near 3 (Rabs (token d n x y i c) + 2 * tau) (token d n x y i c) (h c)) /\
    h (S d) = 1 /\ h (S (S d)) = if i <? n then 0 else 1.
  Definition weights (h : vector) : vector := fun c => h (state + c)%nat.
  Definition padded (j : nat) : vector := fun c => Rabs (x j c) + 3 * tau.

  Hypotheses (some_rows : (0 < n)%nat) (inputs_fit : (S (S d) < D)%nat) (state_fits : (state + d <= D)%nat).
  Hypotheses (Hroot : sqrt (INR d) <= root).
  Hypothesis Hx : forall i, (i <= n)%nat -> norm d (x i) <= x_norm P.
  Hypothesis Hy : forall j, (j < n)%nat -> Rabs (y j) <= y_abs P.
  Hypothesis Hlongest : x_norm P + 3 * tau * root <= longest.
  Hypothesis Htypical : norm n (fun j => norm d (x j)) <= (typical - 3 * tau * root) * sqrt (INR n).

  Lemma padded_norm j : norm d (padded j) <= norm d (x j) + 3 * tau * root.
  Proof. apply below_plus; [apply below_abs, Rle_refl | apply below_const; [nonneg | easy]]. Qed.
  Lemma padded_longest j : (j <= n)%nat -> norm d (padded j) <= longest.
  Proof. intros Hj%Hx. pose proof (padded_norm j). lra. Qed.
  Lemma embedded_feature j h c : embedded j h -> (c < d)%nat -> near 3 (padded j c - tau) (x j c) (h c).
  Proof.
    intros [E _] Hc. specialize (E c ltac:(lia)). unfold token in E. apply Nat.ltb_lt in Hc. rewrite Hc in E.
    eapply near_weaken; [exact E | easy | unfold padded; lra | easy].
  Qed.
  Lemma padded_dot j w radius : norm d w <= radius ->
    sum d (fun c => padded j c * (Rabs (w c) + tau)) <= norm d (padded j) * (radius + tau * root).
  Proof.
    intros Hw. eapply Rle_trans; [apply dot_below | apply Rmult_le_compat_l; [nonneg |]].
    apply below_plus; [now apply below_abs | apply below_const; [nonneg | easy]].
  Qed.

  Lemma gradient_score target (sign mask gain : Q) Hd i j a b radius s :
    gradient_head target sign mask gain Hd -> Rabs sign = 1 -> 0 <= mask -> embedded i a -> embedded j b ->
    norm d (weights a) <= radius -> scored D Hd a b s ->
    let flag := if j <? n then 0 else 1 in
    near (d + 10) (norm d (padded j) * (radius + tau * root) + ((1 + tau) * (y_abs P + 4 * tau) + (INR d + 2) * tau)
                   + (1 + tau) * mask * flag)
         (sign * (dot d (x j) (weights a) - token d n x y j d) - mask * flag) s.
  Proof.
    intros (Len & Qy & Ky & Qm & Km & Each) Sign Mask (_ & One & _) Eb Hw (q & k & Q & K & I) flag.
    rewrite Len in I. pose proof tau_pos. pose proof Eb as (Tok & _ & Flag). fold flag in Flag.
    assert (Hf : 0 <= flag) by (unfold flag; destruct (j <? n); lra).
    assert (Label : Rabs (token d n x y j d) <= y_abs P).
    { unfold token. rewrite Nat.ltb_irrefl. destruct (Nat.ltb_spec j n); [auto |].
      specialize (Hy O some_rows). clear - Hy. piecewise. }
    set (pick := fun (f : vector) p r c => if c <? d then f c else if c =? d then p else r : R).
    assert (Sum : forall f p r, sum (S (S d)) (pick f p r) = sum d f + p + r).
    { intros. cbn [sum]. unfold pick. rewrite Nat.ltb_irrefl, Nat.eqb_refl.
      destruct (Nat.ltb_spec (S d) d), (Nat.eqb_spec (S d) d); try lia. do 2 f_equal.
      apply sum_ext. now intros c ->%Nat.ltb_lt. }
    apply (near_inner 7 _
      (pick (fun c => padded j c * (Rabs (weights a c) + tau)) ((1 + tau) * (y_abs P + 3 * tau))
        ((1 + tau) * (mask * flag + tau)))
      (pick (fun c => sign * (x j c * weights a c)) (- sign * token d n x y j d) (- mask * flag))) in I.
    - rewrite !Sum, sum_scale, !S_INR in I. pose proof (padded_dot j _ _ Hw).
      eapply near_weaken; [exact I | lia | lra | unfold dot; ring].
    - assert (Exact : forall c, near 0 (Rabs (a c)) (a c) (a c)) by (intros; apply near_exact, Rle_refl).
      intros c Hc. unfold pick. destruct (Nat.ltb_spec c d) as [L | L]; [| destruct (Nat.eqb_spec c d) as [-> | ]].
      + destruct (Each c L) as (Qc & Kc & _). eapply near_weaken; [apply near_times | | |].
        * eapply (near_applied _ _ _ _ _ _ _ _ _ _ Q Qc); [lia | apply Exact].
        * eapply (near_applied _ _ _ _ _ _ _ _ _ _ K Kc); [lia | apply (embedded_feature _ _ _ Eb L)].
        * easy.
        * rewrite Sign, Q2R_integer, Rabs_R1. unfold weights. lra.
        * rewrite Q2R_integer. unfold weights. lra.
      + eapply near_weaken; [apply near_times | | |].
        * eapply (near_applied _ _ _ _ _ _ _ _ _ _ Q Qy); [lia | apply Exact].
        * eapply (near_applied _ _ _ _ _ _ _ _ _ _ K Ky); [lia | now apply Tok].
        * easy.
        * rewrite Sign, One, Q2R_integer, Rabs_R1, (Rabs_left (-1)) by lra. nra.
        * rewrite One, Q2R_integer. lra.
      + replace c with (S d) by lia. eapply near_weaken; [apply near_times | | |].
        * eapply (near_applied _ _ _ _ _ _ _ _ _ _ Q Qm); [lia | apply Exact].
        * eapply (near_applied _ _ _ _ _ _ _ _ _ _ K Km); [lia | apply (near_exact 0), Rle_refl].
        * lia.
        * rewrite One, Flag, Q2R_integer, Q2R_opp, Rabs_Ropp, Rabs_R1, !Rabs_pos_eq by easy. lra.
        * rewrite One, Flag, Q2R_integer, Q2R_opp. lra.
  Qed.

  Lemma padded_typical : norm n (fun j => norm d (padded j)) <= typical * sqrt (INR n).
  Proof.
    assert (0 <= root) by (pose proof (sqrt_pos (INR d)); lra).
    eapply Rle_trans; [apply (norm_affine n _ 1 (fun j => norm d (x j)) (3 * tau * root)); [lra | nonneg |] | lra].
    intros j _. rewrite !Rabs_pos_eq by nonneg. pose proof (padded_norm j). lra.
  Qed.

  Theorem gradient_layer B H1 H2 target (mask gain : Q) h h' i radius offset before :
    attention arith (S n) D B h h' -> heads B = [H1; H2] -> (target + d <= D)%nat -> (i <= n)%nat ->
    gradient_head target 1 mask gain H1 -> gradient_head target (-1) mask (- gain) H2 ->
    (forall j, (j <= n)%nat -> embedded j (h j)) -> norm d (weights (h i)) <= radius ->
    norm d (fun c => h i (target + c)%nat) <= before ->
    (1 + tau) * (y_abs P + 4 * tau) + (INR d + 2) * tau <= offset -> 0 <= mask ->
    x_norm P * radius + gamma (d + 10) * (longest * (radius + tau * root) + offset + (1 + tau) * mask) <= mask ->
    let rate := gain * INR n / INR (S n) in
    norm d (fun c => h' i (target + c)%nat - (h i (target + c)%nat + rate * gradient P x y (weights (h i)) c))
    <= gamma (2 * d + n + 32) * (before + Rabs rate * ((typical * (radius + tau * root) + offset) * typical)
                                 + 2 * (Rabs gain * (INR (S n) * (longest + 1) + 1) + 1) * tau * root).
  Proof.
    intros Att Two Target Hi G1 G2 Emb Hw Before Offset Mask Silent rate. pose proof tau_pos.
    set (w := weights (h i)) in *. set (reach := radius + tau * root) in *.
    assert (0 <= root) by (pose proof (sqrt_pos (INR d)); lra).
    assert (0 <= reach) by (pose proof (norm_pos d w); unfold reach; nonneg).
    assert (0 <= y_abs P) by (specialize (Hy O some_rows); clear - Hy; piecewise).
    assert (0 <= offset) by (eapply Rle_trans; [| exact Offset]; nonneg).
    assert (0 <= longest) by (pose proof (padded_longest i Hi); pose proof (norm_pos d (padded i)); lra).
    assert (N0 : 0 < INR n) by now apply lt_0_INR. assert (T0 : 0 < INR (S n)) by (rewrite S_INR; lra).
    set (bound := fun j => norm d (padded j) * reach + offset).
    set (rowwise := fun (f : vector) j => if j <? n then f j else 0).
    assert (Rows : forall f g : vector, sum (S n) (fun j => rowwise f j * g j) = sum n (fun j => f j * g j)).
    { intros. cbn [sum]. unfold rowwise. rewrite Nat.ltb_irrefl, Rmult_0_l, Rplus_0_r. apply sum_ext.
      now intros j ->%Nat.ltb_lt. }
    assert (Score : forall (sign o : Q) Hd j s, gradient_head target sign mask o Hd -> Rabs sign = 1 -> (j < S n)%nat ->
              scored D Hd (h i) (h j) s ->
              near (d + 10) (rowwise bound j) (relu (sign * rowwise (fun j => dot d (x j) w - y j) j)) (relu s)).
    { intros sign o Hd j s G Sign Hj Sc. assert (Hj' : (j <= n)%nat) by lia.
      pose proof (gradient_score _ _ _ _ _ _ _ _ _ _ _ G Sign Mask (Emb i Hi) (Emb j Hj') Hw Sc) as N.
      cbv zeta in N. unfold token in N. rewrite Nat.ltb_irrefl in N. fold w reach in N. unfold rowwise, bound.
      destruct (j <? n).
      - apply near_relu. eapply near_weaken; [exact N | easy | lra | lra].
      - replace (relu s) with (relu (sign * 0)); [apply near_exact; clear; piecewise |].
        pose proof (padded_longest j Hj'). specialize (Hx j Hj').
        apply near_weaken with (k' := (d + 10)%nat) (m' := longest * reach + offset + (1 + tau) * mask)
                               (x' := sign * dot d (x j) w - mask) in N; [| easy | nra | lra].
        assert (Dot : Rabs (sign * dot d (x j) w) <= x_norm P * radius).
        { rewrite Rabs_mult, Sign, Rmult_1_l. eapply Rle_trans; [apply cauchy_schwarz | monotone]. }
        destruct N as [_ N]. clear - N Dot Silent. piecewise. }
    set (pad := 2 * (Rabs gain * (INR (S n) * (longest + 1) + 1) + 1) * tau).
    assert (Terms : norm d (fun c => sum n (fun j => bound j * padded j c))
      <= INR n * ((typical * reach + offset) * typical)).
    { eapply Rle_trans; [apply norm_sum |]. eapply Rle_trans; [apply dot_below |]. pose proof padded_typical as N.
      apply Rle_trans with ((Rabs reach * (typical * sqrt (INR n)) + offset * sqrt (INR n)) * (typical * sqrt (INR n))).
      - apply Rmult_le_compat; try nonneg. apply below_abs, below_plus; [| apply below_const; [easy | lra]].
        apply (below_ext _ _ _ _ (below_times _ reach _ _ N)). intros; ring.
      - rewrite Rabs_pos_eq by easy. rewrite <- (sqrt_sqrt _ (pos_INR n)) at 4. lra. }
    pose proof (below_plus _ _ _ _ _
      (below_plus _ _ _ _ _ (below_abs _ _ _ Before) (below_times _ (Rabs gain / INR (S n)) _ _ Terms))
      (below_const d pad root ltac:(unfold pad; nonneg) Hroot)) as All.
    match type of All with norm d ?v <= _ => apply Rle_trans with (gamma (2 * d + n + 32) * norm d v) end.
    - apply norm_scaled; [nonneg |]. intros c Hc. eapply Rle_trans; [| apply Rmult_le_compat_l, Rle_abs; nonneg].
      pose proof G1 as (_ & _ & _ & _ & _ & E1). pose proof G2 as (_ & _ & _ & _ & _ & E2).
      destruct (E1 c Hc) as (_ & _ & V1 & O1), (E2 c Hc) as (_ & _ & V2 & O2).
      eapply (near_pair _ _ _ _ _ _ _ i (target + c) c gain c (d + 10) 3 (rowwise (fun j => dot d (x j) w - y j))
        (rowwise bound)
                        (fun j => padded j c) (fun j => x j c) longest) in Att; try eassumption; try lia.
      + rewrite !Rows in Att. replace (d + 10 + (d + 10) + (3 + S n + 8))%nat with (2 * d + n + 32)%nat in Att by lia.
        replace (rate * gradient P x y w c) with (gain / INR (S n) * sum n (fun j => (dot d (x j) w - y j) * x j c))
          by (unfold rate, gradient, combined; field; lra). apply Att.
      + intros j Hj. split; [apply embedded_feature; [apply Emb; lia | easy] |].
        eapply Rle_trans; [apply Rle_abs |].
        eapply Rle_trans; [apply (coordinate_below d (padded j) c Hc) | apply padded_longest; lia].
      + intros j s Hj Sc. apply (Score _ _ _ _ _ G1) in Sc; rewrite ?Q2R_integer, ?Rmult_1_l, ?Rabs_R1 in *; easy.
      + intros j s Hj Sc. apply (Score _ _ _ _ _ G2) in Sc; [| rewrite Q2R_integer; clear; piecewise | easy].
        eapply near_weaken; [exact Sc | easy | lra | f_equal; rewrite Q2R_integer; ring].
    - apply Rmult_le_compat_l; [nonneg |]. eapply Rle_trans; [exact All |]. unfold rate, Rdiv.
      rewrite !Rabs_mult, Rabs_Rabsolu, (Rabs_pos_eq (/ _)), (Rabs_pos_eq (INR n)) by nonneg. lra.
  Qed.

  Lemma prediction_score output (sign : Q) Hd a b radius s :
    prediction_head output sign Hd -> Rabs sign = 1 -> embedded n a -> norm d (weights b) <= radius ->
      scored D Hd a b s ->
    near (d + 8) (longest * (radius + tau * root) + INR d * tau) (relu (sign * dot d (x n) (weights b))) (relu s).
  Proof.
    intros (Len & _ & _ & Each) Sign Ea Hw (q & k & Q & K & I). rewrite Len in I. apply near_relu.
    apply (near_inner 7 _ (fun c => padded n c * (Rabs (weights b c) + tau))
      (fun c => sign * (x n c * weights b c))) in I.
    - eapply near_weaken; [exact I | lia | | apply sum_scale]. apply Rplus_le_compat_r.
      eapply Rle_trans; [apply padded_dot, Hw |]. apply Rmult_le_compat_r; [| now apply padded_longest].
      pose proof (sqrt_pos (INR d)). pose proof (norm_pos d (weights b)). nonneg.
    - intros c Hc. destruct (Each c Hc) as (Qc & Kc). eapply near_weaken; [apply near_times | | |].
      + eapply (near_applied _ _ _ _ _ _ _ _ _ _ Q Qc); [lia | apply (embedded_feature _ _ _ Ea Hc)].
      + eapply (near_applied _ _ _ _ _ _ _ _ _ _ K Kc); [lia | apply (near_exact 0), Rle_refl].
      + easy.
      + rewrite Sign, Q2R_integer, Rabs_R1. unfold weights. lra.
      + rewrite Q2R_integer. unfold weights. lra.
  Qed.

  (* The prediction is the mean of ⟨x, w⟩ over every token's copy of w. *)
  Theorem prediction_layer B H1 H2 output h h' radius :
    attention arith (S n) D B h h' -> heads B = [H1; H2] -> (output < D)%nat ->
    prediction_head output 1 H1 -> prediction_head output (-1) H2 ->
    (forall j, (j <= n)%nat -> embedded j (h j) /\ norm d (weights (h j)) <= radius) ->
    near (2 * d + n + 25)
         (Rabs (h n output) + (longest * (radius + tau * root) + INR d * tau) * (1 + tau) + 2 *
           (INR (S n) * (2 + tau) + 2) * tau)
         (h n output + sum (S n) (fun j => dot d (x n) (weights (h j))) / INR (S n)) (h' n output).
  Proof.
    intros Att Two Out G1 G2 All. pose proof G1 as (_ & V1 & O1 & _). pose proof G2 as (_ & V2 & O2 & _).
    assert (T0 : 0 < INR (S n)) by (apply lt_0_INR; lia).
    eapply (near_pair _ _ _ _ _ _ _ n output O 1%Q (S d) (d + 8) 0 (fun j => dot d (x n) (weights (h j)))
                      (fun _ => longest * (radius + tau * root) + INR d * tau) (fun _ => 1 + tau)
                        (fun _ => 1) (1 + tau))
      in Att; try eassumption; try lia.
    - rewrite Q2R_integer, Rabs_R1, sum_const in Att. eapply near_weaken; [exact Att | lia | right; field; lra |].
      rewrite (sum_ext _ _ (fun j => dot d (x n) (weights (h j)))) by (intros; ring). lra.
    - intros j Hj. destruct (All j ltac:(lia)) as [(_ & -> & _) _]. split; [apply near_exact; rewrite Rabs_R1 |]; lra.
    - intros j s Hj Sc. eapply (prediction_score _ _ _ _ _ radius _ G1) in Sc; [| | apply All; lia ..];
        rewrite Q2R_integer, ?Rmult_1_l, ?Rabs_R1 in *; easy.
    - intros j s Hj Sc. eapply (prediction_score _ _ _ _ _ radius _ G2) in Sc;
        [| rewrite Q2R_integer; clear; piecewise | apply All; lia ..].
      eapply near_weaken; [exact Sc | easy | lra | f_equal; rewrite Q2R_integer; ring].
  Qed.
End Heads.
