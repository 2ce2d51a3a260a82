(* A model that meets the checker's conditions is within its bound, for all d, n and numbers of steps. *)
From Tfcompile Require Export Checker.

Ltac real H := unfold at_most_rational in H; autorewrite with reals in H.

Lemma two_heads B : length (heads B) = 2%nat -> heads B = [head_at B 0; head_at B 1].
Proof. unfold head_at. now destruct (heads B) as [| ? [| ? []]]. Qed.
Lemma no_heads B c : length (heads B) = O -> unattended B c.
Proof. unfold unattended. now destruct (heads B). Qed.

Lemma layers_app A T D first second : forall h h', layers A T D (first ++ second) h h' ->
  exists middle, layers A T D first h middle /\ layers A T D second middle h'.
Proof.
  induction first as [| B rest IH]; simpl; intros h h'; [eauto |].
  intros (next & First & (middle & ? & ?)%IH). eauto 6.
Qed.
Lemma layers_repeated A T D (f : nat -> block) bs k : forall h h',
  layers A T D (map f (concat (repeat bs k))) h h' -> repeated (layers A T D (map f bs)) k h h'.
Proof. induction k; simpl; intros h h'; [easy |]. rewrite map_app. intros (middle & ? & ?)%layers_app. eauto. Qed.

Lemma layers_leave `{Rounding} T D (f : nat -> block) bs i c : (i < T)%nat -> (c < D)%nat ->
  (forall b, In b bs -> leaves (f b) c) -> forall h h', layers arith T D (map f bs) h h' -> h' i c = h i c.
Proof.
  intros Hi Hc. induction bs as [| b rest IH]; simpl; intros K h h'; [now intros -> |].
  intros (next & (middle & Att & Mlp) & Rest). destruct (K b (or_introl eq_refl)) as [Ka Km].
  rewrite (IH (fun b I => K b (or_intror I)) _ _ Rest), (mlp_keeps _ _ _ _ _ (Mlp i Hi) Hc Km).
  now apply (attention_keeps _ _ _ _ _ _ _ Att).
Qed.

Section Soundness.
  Context `{Rounding}.
  Variables (M : model) (P : problem) (L : layout) (W : witness) (bound : Q) (x : nat -> vector) (y best : vector).
  Notation d := (features P).
  Notation n := (rows P).
  Notation D := (width M).
  Notation count := (length (bases L)).
  Notation run_blocks bs := (layers arith (S n) D (map (block_at M) bs)).
  Notation stored h s := (fun c => h (base L s + c)%nat).
  Notation ideal := (step P x y (eta W)).

  Hypotheses (Hpad : tau = pad W) (Hroot : sqrt (INR d) <= root_d W).
  Hypotheses (Hinputs : inputs_fit M P L) (Hregisters : registers_fit M P L).
  Hypothesis Hsetup : given (setup L) (fun b => setup_fits M P L (block_at M b)).
  Hypotheses (Hstep : step_fits M P L (block_at M (leading L)))
    (Hclosing : closing_fits M P L (block_at M (closing L))).
  Hypothesis Houtput : output_fits M P L.
  Hypotheses (Hdata : data_holds P W (typical W - 3 * pad W * root_d W)) (Hcontracts : contracts P W).
  Hypothesis Hheads : heads_hold arith P L W.
  Hypothesis Hmlps : step_holds P L W (after_blocks arith M P L W (body L) (map (after_heads L W) (seq 0 count))).
  Hypothesis Hoptimum : optimum_holds P W (eta W * root_beta W * y_abs P).
  Hypotheses (Hstart : start_holds arith M P L W) (Hloop : loop_holds L W) (Hbound : bound_holds arith P L W bound).
  Hypotheses (Hbest : minimizer P x y best) (Hassumed : assumed P x y best).

  Let some_rows : (0 < n)%nat := proj1 Hinputs.
  Let inputs_inside : (S (S d) < D)%nat := proj1 (proj2 Hinputs).

  Lemma x_below i : (i <= n)%nat -> norm d (x i) <= x_norm P.
  Proof. apply Hassumed. Qed.
  Lemma y_below j : (j < n)%nat -> Rabs (y j) <= y_abs P.
  Proof. apply Hassumed. Qed.
  Lemma has_state : (0 < count)%nat.
  Proof. destruct Hregisters. lia. Qed.
  Lemma register_inside s : (s < count)%nat -> (S (S d) < base L s)%nat /\ (base L s + d <= D)%nat.
  Proof. apply Hregisters. Qed.

  (** * The exact step *)

  Lemma curvature_range v : alpha P * dot d v v <= curvature P x v <= beta P * dot d v v.
  Proof.
    pose proof (curvature_from_norms P x some_rows (x_norm P) (fun j Hj => x_below j (Nat.lt_le_incl _ _ Hj)) v) as K.
    pose proof Hassumed as (_ & _ & S & _). unfold alpha, beta.
    destruct (spectrum P) as [s |]; autorewrite with reals; [| lra].
    specialize (S v). replace (mean P _) with (curvature P x v) in S; [apply Rmin_case; lra |].
    unfold curvature, mean. f_equal. apply sum_ext. intros. unfold scores. ring.
  Qed.

  Lemma gradient_size w r : norm d w <= r -> norm d (gradient P x y w) <= root_beta W * (root_beta W * r + y_abs P).
  Proof.
    destruct Hdata as (Pos & Root & _). real Pos. real Root. apply gradient_below; try easy; [| apply y_below].
    intros v. pose proof (dot_pos d v). eapply Rle_trans; [apply curvature_range | monotone].
  Qed.

  Lemma rates : 0 < eta W /\ 0 <= l1 P /\ 0 < rho W < 1.
  Proof. destruct Hcontracts as (E & L1 & R & _). real E. real L1. real R. easy. Qed.

  Lemma ideal_contracts v w : norm d (fun c => ideal v c - ideal w c) <= rho W * norm d (fun c => v c - w c).
  Proof.
    destruct rates as (? & ? & ? & ?), Hcontracts as (_ & _ & _ & Low & High). real Low. real High.
    eapply Rle_trans; [apply prox_does_not_expand; nonneg |].
    apply descent_contracts with (alpha P) (beta P); try easy; [lra | apply curvature_range].
  Qed.

  Lemma ideal_moves : norm d (ideal (fun _ => 0)) <= moved W.
  Proof.
    destruct rates as (? & ? & _). assert (Theta : 0 <= eta W * l1 P) by nonneg.
    set (z := descended P x y (eta W) (fun _ => 0)).
    assert (Z : norm d z <= eta W * root_beta W * y_abs P).
    { pose proof (gradient_size (fun _ => 0) 0 ltac:(now rewrite norm_zero; [apply Rle_refl |])) as G.
      apply (below_times _ (- eta W)) in G. rewrite Rabs_Ropp, Rabs_pos_eq in G by lra.
      eapply Rle_trans; [apply (below_ext _ _ _ _ G) | lra]. intros. unfold z, descended. ring. }
    destruct Hoptimum as [[K | K] _]; real K; unfold proximal in K; rewrite !at_prox in K; cbn [at_real] in K; real K;
      (eapply Rle_trans; [| exact K]); clear K; unfold step; fold z.
    - eapply below_ext; [apply below_plus; [apply below_uniform; [nonneg | easy | intros; apply Rle_refl] |] |].
      + eapply Rle_trans; [apply (prox_does_not_expand d (low P) (high P) _ z (fun _ => 0) Theta) |].
        apply (below_ext _ _ _ _ Z). intros; ring.
      + intros. simpl. ring.
    - apply below_uniform; [eapply Rle_trans; [| apply Rmax_r]; nonneg | easy |]. intros c Hc.
      destruct (between _ _ (Rle_trans _ _ _ (coordinate_below d z c Hc) Z)) as [Lo Hi].
      apply (prox_slopes (low P) (high P) _ _ _ Theta) in Lo, Hi. apply RmaxAbs; lra.
  Qed.

  Lemma ideal_size w : norm d (ideal w) <= rho W * norm d w + moved W.
  Proof.
    pose proof (ideal_contracts w (fun _ => 0)) as K. cbv beta in K.
    rewrite (norm_ext d (fun c => w c - 0) w) in K by (intros; ring).
    apply (below_ext _ _ _ _ (below_plus _ _ _ _ _ K ideal_moves)). intros; ring.
  Qed.

  Lemma best_fixed c : (c < d)%nat -> ideal best c = best c.
  Proof. destruct rates as (? & ? & _). now apply minimizer_is_fixed. Qed.

  Lemma best_size : norm d best <= optimum W.
  Proof.
    destruct Hoptimum as [_ [K | K]].
    - real K. pose proof (ideal_size best) as S. rewrite (norm_ext _ _ _ best_fixed) in S.
      destruct rates as (_ & _ & ?). nra.
    - pose proof Hassumed as (_ & _ & _ & B). destruct (w_norm P); real K; simpl in B; lra.
  Qed.

  Lemma x_longest : x_norm P + 3 * tau * root_d W <= longest W.
  Proof. destruct Hdata as (_ & _ & K & _). real K. now rewrite Hpad. Qed.

  Lemma x_typical : norm n (fun j => norm d (x j)) <= (typical W - 3 * tau * root_d W) * sqrt (INR n).
  Proof.
    destruct Hdata as (_ & _ & _ & Pos & [K | K]); real Pos; real K; rewrite Hpad; set (rms := typical W - _) in *.
    - apply norm_uniform; [easy |]. intros j Hj. rewrite Rabs_pos_eq by nonneg. pose proof (x_below j ltac:(lia)). lra.
    - apply norm_below; [nonneg |]. unfold dot at 1. rewrite (sum_ext _ _ _ (fun j _ => norm_square d (x j))).
      eapply Rle_trans; [apply (trace_below P x some_rows (beta P)); intros; apply curvature_range |].
      apply (Rmult_le_compat_l _ _ _ (pos_INR n)) in K. rewrite <- (sqrt_sqrt _ (pos_INR n)) in K at 2. lra.
  Qed.

  (** * One computed step *)

  Definition all_embedded (h : nat -> vector) : Prop := forall i, (i <= n)%nat -> embedded P x y i (h i).
  Definition bounded (h : vector) : Prop := forall s, (s < count)%nat -> norm d (stored h s) <= size_of W s.

  Lemma embedded_kept bs h h' : incl bs (before L ++ body L) -> run_blocks bs h h' -> all_embedded h -> all_embedded h'.
  Proof.
    intros Sub Run E i Hi. pose proof Hinputs as (_ & _ & _ & _ & _ & Keep).
    assert (K : forall c, (c <= S (S d))%nat -> h' i c = h i c).
    { intros c Hc. apply (layers_leave (S n) D (block_at M) bs); try lia; [| easy]. intros b I.
      apply Keep; [lia | auto]. }
    destruct (E i Hi) as (Tok & ?). split; [intros c Hc |]; rewrite !K by lia; auto.
  Qed.

  Lemma register_stored (h : vector) s c : (s < count)%nat -> register (S d) (bases L) h s c = h (base L s + c)%nat.
  Proof. intros Hs. unfold register, channel. now rewrite (nth_error_nth' _ O Hs). Qed.

  Lemma one_left b : In b (before L ++ body L) -> leaves (block_at M b) (S d).
  Proof. pose proof Hinputs as (_ & _ & _ & _ & _ & Keep). apply Keep. lia. Qed.

  Lemma following_described i w t : (i < S n)%nat -> norm d w <= radius W -> forall bs, incl bs (following L) ->
    forall state h h', run_blocks bs h h' -> h i (S d) = 1 -> holds d (S d) (bases L) (root_d W) w t state (h i) ->
    holds d (S d) (bases L) (root_d W) w t (after_blocks arith M P L W bs state) (h' i).
  Proof.
    intros Hi Hw. destruct Hstep as (_ & _ & _ & _ & Plain & Alike).
    induction bs as [| b rest IH]; intros Sub state h h'; [now intros -> |].
    apply incl_cons_inv in Sub as [I Sub]. intros (next & (middle & Att & Mlp) & Rest) One K.
    assert (Same : forall c, (c < D)%nat -> middle i c = h i c).
    { intros c Hc. apply (attention_keeps _ _ _ _ _ _ _ Att Hi Hc), no_heads, Plain, I. }
    assert (One' : next i (S d) = 1).
    { rewrite (mlp_keeps _ _ _ _ _ (Mlp i Hi)), Same; try easy; try lia. apply one_left, in_or_app. now do 2 right. }
    apply (IH Sub _ _ _ Rest One').
    eapply mlp_described with (D := D) (h := middle i); auto; [apply Alike; now right |].
    intros s. apply (describes_ext _ _ _ _ _ _ (K s)). intros c Hc. apply Same. unfold channel.
    destruct (le_lt_dec count s) as [E | E]; [apply nth_error_None in E; rewrite E; lia |].
    rewrite (nth_error_nth' _ O E). pose proof (register_inside s E). unfold base in *. lia.
  Qed.

  Lemma heads_add h middle i : attention arith (S n) D (block_at M (leading L)) h middle -> (i <= n)%nat ->
    all_embedded h -> bounded (h i) ->
    norm d (fun c => middle i (base L (target L) + c)%nat
                     - (h i (base L (target L) + c)%nat + rate P L * gradient P x y (stored (h i) 0) c)) <= slip W.
  Proof.
    intros Att Hi E B. destruct Hstep as (Two%two_heads & G1 & G2 & _), Hheads as (Offset & Mask & Silent & Slip & _).
    real Offset. real Mask. real Silent. real Slip. rewrite <- Hpad in *. pose proof (proj1 Hregisters) as Tg.
    pose proof (B O has_state) as Hw. fold (radius W) in Hw. pose proof (norm_pos d (stored (h i) 0)).
    pose proof tau_pos. pose proof (sqrt_pos (INR d)). pose proof x_longest.
    assert (0 <= y_abs P) by (pose proof (y_below O some_rows) as K; apply between in K; lra).
    assert (0 <= offset W) by (eapply Rle_trans; [| exact Offset]; nonneg).
    assert (0 <= 3 * tau * root_d W) by nonneg.
    assert (0 <= longest W) by (pose proof (x_below n (le_n _)); pose proof (norm_pos d (x n)); lra).
    assert (0 <= typical W) by (destruct Hdata as (_ & _ & _ & K & _); real K; rewrite <- Hpad in K; lra).
    assert (0 <= size_of W (target L)) by (eapply Rle_trans; [| apply B, Tg]; nonneg).
    unfold rate in *. autorewrite with reals in Slip |- *. eapply Rle_trans; [| exact Slip].
    eapply Rle_trans; [eapply (gradient_layer P D (base L 0) x y (root_d W) (longest W) (typical W))
      with (radius := radius W) (offset := offset W) |];
      try eassumption; try apply x_typical; try apply x_below; try apply y_below; try (now apply register_inside);
        try apply register_inside, has_state.
    - now apply B.
    - eapply Rle_trans; [| exact Silent]. apply Rplus_le_compat_l, Rmult_le_compat_r; [nonneg | apply gamma_below].
    - apply Rmult_le_compat_r; [nonneg | apply gamma_below].
  Qed.

  Lemma between_described (h : vector) t s : bounded h -> (s < count)%nat ->
    describes d (stored h 0) t (between_steps W s) (stored h s).
  Proof.
    intros B Hs. split; [| now apply B]. cbn [between_steps carried shape error at_real].
    destruct (Nat.eqb_spec s 0) as [-> | _]; autorewrite with reals.
    - rewrite norm_zero; intros; autorewrite with reals; lra.
    - apply (below_ext _ _ _ _ (B s Hs)). intros. autorewrite with reals. ring.
  Qed.

  Theorem one_step h h' i : run_blocks (body L) h h' -> (i <= n)%nat -> all_embedded h -> bounded (h i) ->
    norm d (fun c => h' i (base L 0 + c)%nat - ideal (stored (h i) 0) c) <= delta W /\
    forall s, (s < count)%nat -> s = O \/ norm d (stored (h' i) s) <= size_of W s.
  Proof.
    intros (next & (middle & Att & Mlp) & Rest) Hi E B. assert (Hi' : (i < S n)%nat) by lia.
    pose proof (heads_add _ _ _ Att Hi E B) as Slip. pose proof (proj1 Hregisters) as Tg.
    pose proof (B O has_state) as Hw. fold (radius W) in Hw. pose proof (gradient_size _ _ Hw) as Grad.
    set (w := stored (h i) 0) in *. set (t := fun c => middle i (base L (target L) + c)%nat + ratio W * w c).
    assert (Reach : norm d (stored (middle i) (target L)) <= reach W).
    { destruct Hheads as (_ & _ & _ & _ & K). unfold steepest in K. real K. eapply Rle_trans; [| exact K].
      apply (below_ext _ _ _ _
        (below_plus _ _ _ _ _ (below_plus _ _ _ _ _ (B _ Tg) (below_times _ (rate P L) _ _ Grad)) Slip)).
      intros; ring. }
    destruct (one_left (leading L)) as [Ka Km]; [apply in_or_app; right; now left |].
    assert (One : middle i (S d) = 1) by (rewrite (attention_keeps _ _ _ _ _ _ _ Att Hi'); [now apply E | lia | easy]).
    assert (One' : next i (S d) = 1) by (rewrite (mlp_keeps _ _ _ _ _ (Mlp i Hi')); [easy | lia | easy]).
    pose proof Hstep as (_ & _ & _ & Others & _ & Alike).
    assert (K : holds d (S d) (bases L) (root_d W) w t (map (after_heads L W) (seq 0 count)) (middle i)).
    { apply holds_listed; try easy. intros s Hs. unfold after_heads. destruct (Nat.eqb_spec s (target L)) as [-> | Ne].
      - apply describes_ext with (stored (middle i) (target L)); [| intros; now apply register_stored].
        split; [| exact Reach].
        cbn [carried shape error at_real]. rewrite norm_zero; intros; unfold t; autorewrite with reals; lra.
      - apply (describes_ext _ _ _ _ _ _ (between_described _ t s B Hs)). intros c Hc. rewrite register_stored by easy.
        pose proof (register_inside s Hs). apply (attention_keeps _ _ _ _ _ _ _ Att Hi'); [lia |].
        destruct (Others s Hs) as [| K]; [easy | now apply K]. }
    eapply mlp_described with (u := unit_roundoff arith) (pad := pad W) (radius := radius W) (h' := next i) in K;
      try easy; [| apply Alike; now left | now apply Mlp].
    apply (following_described i w t Hi' Hw _ (incl_refl _) _ _ _ Rest One') in K.
    change (holds d (S d) (bases L) (root_d W) w t
      (after_blocks arith M P L W (body L) (map (after_heads L W) (seq 0 count))) (h' i)) in K.
    revert K. generalize Hmlps. generalize (after_blocks arith M P L W (body L) (map (after_heads L W) (seq 0 count))).
    intros last (Curve & Bend & Delta & Scratch) K. split.
    - unfold steepest in Delta. real Delta. real Bend. set (v := held (root_d W) last 0) in *.
      assert (Shape := K O). eapply describes_shape in Shape; [| exact Hw]. fold v in Shape.
      assert (Prox : norm d (fun c => at_real (shape v) (t c) - prox (low P) (high P) (eta W * l1 P) (scale W * t c))
                     <= bend W * root_d W).
      { apply below_uniform; try easy. intros c Hc. apply knots_suffice with (t := t c) in Curve.
        - unfold proximal in Curve. now rewrite at_minus, at_prox, Q2R_mult in Curve.
        - autorewrite with reals. apply between. eapply Rle_trans; [apply (coordinate_below d t c Hc) |].
          now apply below_plus, below_times. }
      destruct (between_described _ t _ B Tg) as [Old _]. fold w in Old. cbn [shape between_steps at_real] in Old.
      fold (between_steps W (target L)) in Old. set (old := between_steps W (target L)) in *.
      pose proof (below_plus _ _ _ _ _ (below_plus _ _ _ _ _
        (below_times _ (scale W * (carried old + ratio W) - (1 - eta W * l2 P)) _ _ Hw)
        (below_times _ (scale W * rate P L + eta W) _ _ Grad))
          (below_times _ (scale W) _ _ (below_plus _ _ _ _ _ Slip Old))) as Arg.
      apply below_ext with (b := fun c => scale W * t c - descended P x y (eta W) w c) in Arg;
        [| intros; unfold t, descended, w; rewrite Q2R_integer; ring].
      destruct rates as (? & ? & _).
      apply (Rle_trans _ _ _ (prox_does_not_expand d (low P) (high P) (eta W * l1 P) _ _ ltac:(nonneg))) in Arg.
      eapply Rle_trans; [apply (below_ext _ _ _ _ (below_plus _ _ _ _ _ (below_plus _ _ _ _ _ Shape Prox) Arg)) | lra].
      intros. rewrite register_stored by apply has_state. unfold step. ring.
    - intros s Hs. destruct (Scratch s Hs) as [| S]; [now left | right]. eapply Rle_trans; [| exact S].
      apply (below_ext _ _ _ _ (proj2 (K s))). intros. now rewrite register_stored.
  Qed.

  (** * The loop *)

  (* After k steps, every token's copy of w is within e of the minimizer. *)
  Definition close (k : nat) (e : R) (h : nat -> vector) : Prop :=
    all_embedded h /\ forall i, (i <= n)%nat ->
      bounded (h i) /\ norm d (fun c => h i (base L 0 + c)%nat - best c) <= e /\
      norm d (stored (h i) 0) <= limit W - rho W ^ k * (limit W - start W).

  Lemma close_looser k e e' h : e <= e' -> close k e h -> close k e' h.
  Proof. intros Le [E K]. split; [easy |]. intros i (? & ? & ?)%K. repeat split; [easy | lra | easy]. Qed.

  Lemma close_step k e h h' : (k < steps L)%nat -> e <= optimum W + start W + floor W -> close k e h ->
    run_blocks (body L) h h' -> close (S k) (rho W * e + delta W) h'.
  Proof.
    intros Hk Le [E K] Run. split; [apply (embedded_kept _ _ _ (incl_appr _ (incl_refl _)) Run E) |].
    intros i Hi. destruct (K i Hi) as (B & Near & Small), (one_step _ _ _ Run Hi E B) as [Err Scratch], rates
      as (_ & _ & Rho).
    destruct Hloop as (_ & Floor & Limit & Above & Ball & _). real Floor. real Limit. real Above.
    assert (Closer : norm d (fun c => h' i (base L 0 + c)%nat - best c) <= rho W * e + delta W).
    { pose proof (ideal_contracts (stored (h i) 0) best) as C. cbv beta in C.
      eapply Rle_trans; [apply (below_ext _ _ _ _ (below_plus _ _ _ _ _ C Err)) | nra].
      intros. rewrite best_fixed by easy. ring. }
    assert (Grown : norm d (stored (h' i) 0) <= limit W - rho W ^ S k * (limit W - start W)).
    { apply (Rmult_le_compat_l (rho W)) in Small; [| lra]. cbn [pow].
      eapply Rle_trans; [apply (below_ext _ _ _ _ (below_plus _ _ _ _ _ Err (ideal_size (stored (h i) 0)))); intros;
        ring | lra]. }
    split; [| easy]. intros s Hs. destruct (Scratch s Hs) as [-> |]; [| easy]. fold (radius W).
    destruct Ball as [Ball | Ball]; real Ball.
    - pose proof best_size as Best. pose proof (norm_pos d best). destruct Hstart as (Start & _). real Start.
      eapply Rle_trans; [apply (below_ext _ _ _ _ (below_plus _ _ _ _ _ Closer Best)); intros; ring | nra].
    - assert (power downward (rho W) (steps L) <= rho W ^ S k); [| nra].
      eapply Rle_trans; [apply power_below; lra |]. replace (steps L) with (S k + (steps L - S k))%nat by lia.
      rewrite pow_add, <- Rmult_1_r. apply Rmult_le_compat_l; [apply pow_le; lra |].
      rewrite <- (pow1 (steps L - S k)). apply pow_incr. lra.
  Qed.

  Lemma close_loop h h' : close 0 (optimum W + start W) h -> run_blocks (concat (repeat (body L) (steps L))) h h' ->
    close (steps L) (distance W) h'.
  Proof.
    intros C Run%layers_repeated.
    destruct Hloop as (Pos & Floor & _ & _ & _ & Far), Hstart as (Start & _), rates as (_ & _ & Rho).
    real Pos. real Floor. real Far. real Start. pose proof best_size. pose proof (norm_pos d best).
    eapply close_looser;
      [| apply (errors_add_up (run_blocks (body L)) close (rho W) (delta W) (floor W) (optimum W + start W))
        with (s := h)];
      try easy; try lra.
    - pose proof (power_above (rho W) (steps L) ltac:(lra)). pose proof (power_below (rho W) (steps L) ltac:(lra)). nra.
    - apply close_looser.
    - apply close_step.
  Qed.

  (** * The first layers and the last *)

  Ltac channels :=
    repeat match goal with |- context [?a =? ?b] => destruct (Nat.eqb_spec a b); try lia end; destruct (_ <? _); lra.

  Lemma embedding i (input h : vector) : (i <= n)%nat ->
    (forall c, (c < S d)%nat -> rounds arith (token d n x y i c) (input c)) ->
    (forall c, (c < D)%nat -> accumulates arith (entry (role_embed M) (nth i (roles M) O) c)
                                          (products (S d) (entry (embed M) c) input) (h c)) ->
    embedded P x y i h /\ forall c, (S (S d) < c < D)%nat -> h c = 0.
  Proof.
    intros Hi Convert Acc. pose proof Hinputs as (_ & _ & Embed & Roles & Constants & _).
    assert (Role : forall c, entry (role_embed M) (nth i (roles M) O) c
                             = (if S d =? c then 1 else 0) + if i <? n then 0 else if S (S d) =? c then 1 else 0).
    { intros c. rewrite Roles, Constants. destruct (Nat.ltb_spec i n).
      - rewrite app_nth1, nth_repeat by now rewrite repeat_length. unfold entry. cbn [nth fold_right fst snd].
        now rewrite Q2R_integer.
      - rewrite app_nth2; rewrite repeat_length; [| easy]. replace (i - n)%nat with O by lia.
        unfold entry. cbn [nth fold_right fst snd]. rewrite Q2R_integer. ring. }
    assert (Late : forall c, (d < c < D)%nat -> h c = entry (role_embed M) (nth i (roles M) O) c).
    { intros c Hc. apply (accumulates_nothing _ _ _ (Acc c (proj2 Hc))), blank_terms, nth_overflow.
      rewrite Embed, map_length, seq_length. lia. }
    split; [split; [| split] |]; [intros c Hc | | | intros c Hc].
    2-4: rewrite Late, Role by lia; channels.
    specialize (Acc c ltac:(lia)). replace (entry (role_embed M) _ c) with 0 in Acc
      by (rewrite Role; channels).
    eapply near_weaken; [eapply (near_single 1 _ _ _ c 1%Q _ _ _ _ Acc) | easy | |].
    - unfold row_of. rewrite Embed, (nth_indep _ _ [(O, 1%Q)]), (map_nth (fun c => [(c, 1%Q)])), seq_nth;
        rewrite ?map_length, ?seq_length; easy || lia.
    - lia.
    - eapply near_rounded; [apply near_exact, Rle_refl | apply Convert; lia].
    - rewrite Q2R_integer, Rabs_R1. lra.
    - rewrite Q2R_integer. lra.
  Qed.

  Lemma started_below B (h h' : vector) c : alike 1 D (S d) [(base L 0 + c)%nat] B -> mlp arith D B h h' ->
    h (S d) = 1 -> h' (S d) = 1 -> h (base L 0 + c)%nat = 0 -> Rabs (h' (base L 0 + c)%nat) <= started arith P L W B c.
  Proof.
    intros Alike Mlp One One' Zero. assert (Root : sqrt (INR 1) <= 1%Q) by (simpl; rewrite sqrt_1, Q2R_integer; lra).
    assert (Hw : norm 1 (fun _ => 0) <= 0%Q) by (rewrite norm_zero, Q2R_integer; easy || lra).
    assert (K : holds 1 (S d) [(base L 0 + c)%nat] 1 (fun _ => 0) (fun _ => 0) [fixed 1 0] h).
    { apply holds_listed with (f := fun _ => fixed 1 0) (bases := [(base L 0 + c)%nat]); try easy.
      intros [| s] Hs; [| simpl in Hs; lia]. eapply describes_ext; [now apply describes_constant |].
      intros [| k] Hk; [| lia]. unfold register, channel. simpl. now rewrite Nat.add_0_r, Q2R_integer. }
    eapply mlp_described with (u := unit_roundoff arith) (pad := pad W) (radius := 0%Q) (h' := h') in K; eauto.
    destruct (K O) as [Err _]. unfold started. cbv zeta. set (v := held _ _ _) in *. autorewrite with reals.
    apply (Rle_trans _ _ _ (coordinate_below 1 _ O Nat.lt_0_1)) in Err. unfold register, channel in Err.
    cbn [nth_error] in Err. rewrite Nat.add_0_r, Rmult_0_r in Err. clearbody v. clear - Err. piecewise.
  Qed.

  Lemma close_start h h' : all_embedded h -> (forall i c, (i <= n)%nat -> (S (S d) < c < D)%nat -> h i c = 0) ->
    run_blocks (before L) h h' -> close 0 (optimum W + start W) h'.
  Proof.
    intros E Zero Run. pose proof (embedded_kept _ _ _ (incl_appl _ (incl_refl _)) Run E) as E'. split; [easy |].
    intros i Hi.
    destruct Hstart as (Start & Sizes & Ball & Written). real Start. assert (Hi' : (i < S n)%nat) by lia.
    assert (Empty : forall s c, (s < count)%nat -> (c < d)%nat -> h i (base L s + c)%nat = 0).
    { intros s c Hs%register_inside Hc. apply Zero; lia. }
    assert (K : norm d (stored (h' i) 0) <= start W /\ forall s, (s < count)%nat ->
      s = O \/ norm d (stored (h' i) s) = 0).
    { pose proof Hsetup as Fits. unfold before in Run. destruct (setup L) as [b |].
      2: { simpl in Run. subst h'. split; [| right]; rewrite norm_zero; auto using has_state. }
      destruct Run as (next & (middle & Att & Mlp) & ->), Fits as (Plain & Alike & Others). specialize (Mlp i Hi').
      assert (Same : forall c, (c < D)%nat -> middle i c = h i c).
      { intros c Hc. now apply (attention_keeps _ _ _ _ _ _ _ Att Hi' Hc), no_heads. }
      split.
      - apply norm_below; [easy |]. cbn [given] in Written. real Written. eapply Rle_trans; [| exact Written].
        apply sum_below_up. intros c Hc. cbv zeta. rewrite Q2R_mult. pose proof (register_inside O has_state).
        assert (K : Rabs (next i (base L 0 + c)%nat) <= started arith P L W (block_at M b) c).
        { apply started_below with (middle i); auto; rewrite ?Same by lia;
            [now apply E | now apply E' | auto using has_state]. }
        apply between in K. nra.
      - intros s Hs. destruct (Others s Hs) as [| K]; [now left | right]. apply norm_zero. intros c Hc.
        pose proof (register_inside s Hs). rewrite (mlp_keeps _ _ _ _ _ Mlp), Same; auto; lia. }
    destruct K as [First Rest]. repeat split; [| | cbn [pow]; lra].
    - intros s Hs. destruct (Rest s Hs) as [-> | ->]; [eapply Rle_trans; [exact First | exact Ball] |].
      specialize (Sizes s Hs). now real Sizes.
    - eapply Rle_trans; [apply (below_ext _ _ _ _ (below_plus _ _ _ _ _ First (below_times _ (-1) _ _ best_size)));
        intros; ring |].
      rewrite Rabs_left; lra.
  Qed.

  Lemma prediction h h' out : close (steps L) (distance W) h -> Rabs (h n (output L)) <= leftover W ->
    layer arith (S n) D (block_at M (closing L)) h h' -> inner arith D (entry (readout M) 0) (h' n) out ->
    Rabs (out - dot d (x n) best) <= bound.
  Proof.
    intros [E K] Left (middle & Att & Mlp) Read. destruct Hclosing as (Two%two_heads & G1 & G2 & Plain & Row & _ & Out).
    destruct Hbound as (_ & _ & Peak & Bound). real Peak. real Bound. rewrite <- Hpad in Peak.
    assert (T0 : 0 < INR (S n)) by (apply lt_0_INR; lia).
    eapply (prediction_layer P D (base L 0) x y (root_d W) (longest W)) with (radius := optimum W + distance W) in Att;
      try eassumption; try apply x_longest; try apply x_typical; try apply x_below; try apply y_below;
        try apply register_inside, has_state.
    2: { intros j Hj. split; [now apply E |].
    apply (below_ext _ _ _ _ (below_plus _ _ _ _ _ best_size (proj1 (proj2 (K j Hj))))).
         intros. unfold weights. ring. }
    rewrite <- (mlp_keeps _ _ _ _ _ (Mlp n (le_n _)) Out Plain) in Att.
    apply (near_single _ _ _ _ _ _ _ _ _ _ Read Row Out) in Att.
    rewrite Q2R_integer, Rabs_R1, !Rmult_1_l in Att.
    eapply near_weaken with (k' := (2 * d + n + 27)%nat) (m' := peak W) in Att; [| lia | lra | reflexivity].
    pose proof (near_pos _ _ _ _ Att). destruct Att as [_ Err].
    assert (gamma (2 * d + n + 27) * peak W <= roundings (unit_roundoff arith) (2 * d + n + 27) * peak W)
      by (apply Rmult_le_compat_r; [easy | apply gamma_below]).
    set (average := sum (S n) _ / _) in Err.
    assert (Mean : Rabs (average - dot d (x n) best) <= x_norm P * distance W).
    { replace (average - _)
        with (sum (S n) (fun j => dot d (x n) (weights (base L 0) (h j)) - dot d (x n) best) / INR (S n))
        by (rewrite sum_minus, sum_const; unfold average; field; lra).
      replace (x_norm P * _) with (sum (S n) (fun _ => x_norm P * distance W) / INR (S n))
        by (rewrite sum_const; field; lra).
      unfold Rdiv. rewrite Rabs_mult, (Rabs_pos_eq (/ _)) by nonneg. apply Rmult_le_compat_r; [nonneg |].
      apply sum_abs. intros j Hj. rewrite <- dot_minus. eapply Rle_trans; [apply cauchy_schwarz |].
      apply Rmult_le_compat; [nonneg | nonneg | now apply x_below | apply K; lia]. }
    apply between in Err, Mean, Left. apply Rabs_le. lra.
  Qed.

  Theorem whole_run out : schedule M = before L ++ concat (repeat (body L) (steps L)) ++ [closing L] ->
    run arith M d n x y out -> Rabs (out - dot d (x n) best) <= bound.
  Proof.
    intros Schedule (input & first & last & Embed & Run & Read). rewrite Schedule, !map_app in Run.
    apply layers_app in Run as (started & Setup & (looped & Loop & (final & Last & ->))%layers_app).
    assert (First := fun i Hi =>
      embedding i (input i) (first i) Hi (proj1 (Embed i (le_n_S _ _ Hi))) (proj2 (Embed i (le_n_S _ _ Hi)))).
    assert (C : close (steps L) (distance W) looped).
    { apply close_loop with started; [| easy].
      apply close_start with first; [| | easy]; intros i; intros; now apply First. }
    apply (prediction looped final); try easy.
    destruct Hbound as (Pos & Left & _), Hclosing as (_ & _ & _ & _ & _ & Out). real Pos.
    destruct Houtput as [[Keep _] | (Hd & Hs & Base)].
    - rewrite (layers_leave (S n) D (block_at M) _ n (output L)) with (4 := Loop),
              (layers_leave (S n) D (block_at M) _ n (output L)) with (4 := Setup); try lia.
      + rewrite (proj2 (First n (le_n _)) _ Out), Rabs_R0. easy.
      + intros b I. apply Keep, in_or_app. now left.
      + intros b (bs & ->%repeat_spec & I)%in_concat. apply Keep, in_or_app. now right.
    - destruct (reused L) as [s |]; [| lia]. cbn [given] in Base, Left. eapply Rle_trans; [| exact Left].
      rewrite Base, <- (Nat.add_0_r (base L s)).
      eapply Rle_trans; [apply (coordinate_below d (stored (looped n) s) O Hd) |].
      now apply C.
  Qed.
End Soundness.

Theorem checker_sound A M P L W bound : tensors_fit M P L -> numbers_hold A M P L W bound -> within A M P bound.
Proof.
  intros (? & ? & ? & ? & ? & ? & ?)
    ((U & Pad & Covers & Root & Square) & ? & ? & ? & ? & ? & ? & ? & ?) x y w out Best Assumed.
  real U. real Pad. real Covers. real Root. real Square.
  apply (@whole_run (Build_Rounding A (pad W) U Pad Covers) M P L W); try assumption; [easy | now apply sqrt_below].
Qed.
