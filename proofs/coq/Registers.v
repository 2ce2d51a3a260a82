(* Runs MLPs on symbols. A register is d channels, and an MLP must treat all of its coordinates alike. *)
From Tfcompile Require Export Curves Layers.

(* The register is within [error] of carried·w + shape(t), and its norm is at most [size]. *)
Record value := { carried : Q; shape : curve; error : Q; size : Q }.

Section Registers.
  (* [bases] has each register's first channel. Any later register is the constant channel [one], d times. *)
  Variables (d D one : nat) (bases : list nat) (u pad root radius : Q).

  Definition channel (c s : nat) : nat := match nth_error bases s with Some b => b + c | None => one end.
  Definition register (h : vector) (s : nat) : vector := fun c => h (channel c s).
  Definition renamed (f : nat -> nat) (ns : list neuron) : list neuron :=
    map (fun e => (fst e, map (fun a => (f (fst a), snd a)) (snd e))) ns.
  Fixpoint position (a : nat) (l : list nat) : nat :=
    match l with [] => O | b :: rest => if a =? b then O else S (position a rest) end.

  (* The neurons that write the register s, with registers in place of the channels that they read. *)
  Definition writers (B : block) (s : nat) : list neuron :=
    renamed (fun a => position a bases) (neurons B (channel 0 s)).
  Definition alike (B : block) : Prop :=
    (forall r, In r (w1 B) -> fits D r) /\
    forall s, (s < length bases)%nat -> forall c, (c < d)%nat ->
      (channel c s < D)%nat /\ fits (length (w1 B)) (row_of (w2 B) (channel c s)) /\
      neurons B (channel c s) = renamed (channel c) (writers B s).

  Definition fixed (q : Q) : value := {| carried := 0; shape := Constant q; error := 0; size := Qabs q * root |}.
  Definition added (a b : value) : value :=
    {| carried := Qred (carried a + carried b); shape := Plus (shape a) (shape b);
       error := upward (error a + error b); size := upward (size a + size b) |}.
  Definition scaled (p : Q) (a : value) : value :=
    {| carried := p * carried a; shape := Scale p (shape a); error := Qabs p * error a; size := Qabs p * size a |}.
  Definition rectified (a : value) : value :=
    {| carried := 0; shape := Relu (shape a); error := error a + Qabs (carried a) * radius; size := size a |}.
  Definition summed {X} (l : list X) (f : X -> value) : value := fold_right (fun e => added (f e)) (fixed 0) l.
  Definition held (state : list value) (s : nat) : value := nth s state (fixed 1).
  Definition firing (state : list value) (ns : list neuron) : value :=
    summed ns (fun e => scaled (fst e) (rectified (summed (snd e) (fun a => scaled (snd a) (held state (fst a)))))).

  (* relu v = v + relu (−v) lets the neurons that read only their own register cancel its old value. *)
  Fixpoint gathered (s : nat) (ns : list neuron) : Q * Q * list neuron :=
    match ns with
    | [] => (1, 0, [])%Q
    | e :: rest =>
        let '(kept, negative, others) := gathered s rest in
        if same (snd e) [(s, 1%Q)] then (Qred (kept + fst e), Qred (negative + fst e), others)
        else if same (snd e) [(s, (-1)%Q)] then (kept, Qred (negative + fst e), others)
        else (kept, negative, e :: others)
    end.

  Definition terms (state : list value) (ns : list neuron) : Q :=
    over_up ns (fun e => Qabs (fst e) * (over_up (snd e) (fun a => Qabs (snd a) * size (held state (fst a)))
                                         + whole (length (snd e)) * pad * root))%Q
    + whole (length ns) * pad * root.

  Definition updated (state : list value) (s : nat) (ns : list neuron) : value :=
    let '(kept, negative, others) := gathered s ns in
    let rounding := (roundings u (depth ns) * (size (held state s) + terms state ns))%Q in
    added (added (scaled kept (held state s)) (firing state ((negative, [(s, (-1)%Q)]) :: others)))
         {| carried := 0; shape := Constant 0; error := rounding; size := rounding |}.

  Definition after_mlp (state : list value) (B : block) : list value :=
    map (fun s => updated state s (writers B s)) (seq 0 (length bases)).

  Context `{Rounding}.
  Variables w t : vector.
  Hypotheses (Hu : unit_roundoff arith = u) (Hpad : tau = pad) (Hroot : sqrt (INR d) <= root) (Hw : norm d w <= radius).

  Definition describes (a : value) (v : vector) : Prop :=
    norm d (fun c => v c - (carried a * w c + at_real (shape a) (t c))) <= error a /\ norm d v <= size a.
  Definition holds (state : list value) (h : vector) : Prop := forall s, describes (held state s) (register h s).

  Lemma describes_ext a v v' : describes a v -> (forall c, (c < d)%nat -> v' c = v c) -> describes a v'.
  Proof.
    intros [E S] K. split; [apply (below_ext _ _ _ _ E) | now apply (below_ext _ _ _ _ S)]. intros. now rewrite K.
  Qed.
  Lemma describes_constant q : describes (fixed q) (fun _ => q).
  Proof.
    split; cbn [fixed carried shape error size at_real]; autorewrite with reals.
    - rewrite norm_zero; intros; lra.
    - apply below_uniform; intros; [nonneg | easy | lra].
  Qed.
  Lemma describes_plus a b v v' : describes a v -> describes b v' -> describes (added a b) (fun c => v c + v' c).
  Proof.
    intros [E S] [E' S']. split; cbn [added carried shape error size at_real]; apply below_up; autorewrite with reals.
    - apply (below_ext _ _ _ _ (below_plus _ _ _ _ _ E E')). intros. autorewrite with reals. ring.
    - now apply below_plus.
  Qed.
  Lemma describes_scaled p a v : describes a v -> describes (scaled p a) (fun c => p * v c).
  Proof.
    intros [E S]. split; cbn [scaled carried shape error size at_real]; autorewrite with reals.
    - apply (below_ext _ _ _ _ (below_times _ p _ _ E)). intros. autorewrite with reals. ring.
    - now apply below_times.
  Qed.
  Lemma describes_shape a v : describes a v ->
    norm d (fun c => v c - at_real (shape a) (t c)) <= error a + Rabs (carried a) * radius.
  Proof.
    intros [E _]. apply (below_ext _ _ _ _ (below_plus _ _ _ _ _ E (below_times _ (carried a) _ _ Hw))). intros; ring.
  Qed.
  Lemma describes_rectified a v : describes a v -> describes (rectified a) (fun c => relu (v c)).
  Proof.
    intros K. split; cbn [rectified carried shape error size at_real]; autorewrite with reals.
    - apply (below_smaller _ _ _ _ (describes_shape _ _ K)). intros. autorewrite with reals. clear. piecewise.
    - apply (below_smaller _ _ _ _ (proj2 K)). intros. clear. piecewise.
  Qed.
  Lemma describes_summed {X} (l : list X) f v :
    (forall e, describes (f e) (v e)) -> describes (summed l f) (fun c => over l (fun e => v e c)).
  Proof.
    intros K. induction l as [| e l IH]; [| exact (describes_plus _ _ _ _ (K e) IH)].
    apply (describes_ext _ _ _ (describes_constant 0)). intros. now rewrite Q2R_integer.
  Qed.
  Lemma describes_firing state h ns : holds state h ->
    describes (firing state ns) (fun c => fired ns (fun s => register h s c)).
  Proof.
    intros K. apply (describes_summed ns _
      (fun e c => fst e * relu (linear (snd e) (fun s => register h s c)))). intros e.
    apply describes_scaled, describes_rectified, (describes_summed (snd e) _ (fun a c => snd a * register h (fst a) c)).
    intros a. apply describes_scaled, K.
  Qed.

  Lemma gathered_same s ns v : let '(kept, negative, others) := gathered s ns in
    v s + fired ns v = kept * v s + fired ((negative, [(s, (-1)%Q)]) :: others) v.
  Proof.
    unfold fired, linear.
    induction ns as [| [o r] rest IH]; cbn [gathered fst snd]; [simpl; autorewrite with reals; ring |].
    destruct (gathered s rest) as [[kept negative] others].
    destruct (same r _) as [-> | _]; [| destruct (same r _) as [-> | _]];
      unfold over in *; cbn [fold_right fst snd] in *; autorewrite with reals in *; try lra.
    replace (relu (1 * v s + 0)) with (v s + relu (-1 * v s + 0)) by (clear; piecewise). lra.
  Qed.

  Lemma terms_below state h ns : holds state h ->
    norm d (fun c => terms_of ns (fun s => Rabs (register h s c))) <= terms state ns.
  Proof.
    intros K. assert (Pad : forall k, norm d (fun _ => INR k * tau) <= (whole k * pad * root)%Q).
    { intros. autorewrite with reals. rewrite <- Hpad. apply below_const; [nonneg | easy]. }
    unfold terms, terms_of. rewrite Q2R_plus. apply below_plus; [| apply Pad].
    apply (norm_over d ns
      (fun e c => Rabs (fst e) * (weighed (snd e) (fun s => Rabs (register h s c)) + _ (length (snd e)) * tau))).
    intros e. rewrite Q2R_mult, Q2R_plus, Q2R_abs. rewrite <- (Rabs_Rabsolu (fst e)) at 1.
    apply below_times, below_plus; [| apply Pad].
    apply (norm_over d (snd e) (fun a c => Rabs (snd a) * Rabs (register h (fst a) c))). intros a.
    rewrite Q2R_mult, Q2R_abs. rewrite <- (Rabs_Rabsolu (snd a)) at 1. apply below_times, below_abs, K.
  Qed.

  Lemma renamed_same f ns h :
    fired (renamed f ns) h = fired ns (fun s => h (f s)) /\
      terms_of (renamed f ns) h = terms_of ns (fun s => h (f s)) /\
    depth (renamed f ns) = depth ns.
  Proof.
    unfold fired, terms_of, depth, fan_in, renamed, linear, weighed. rewrite !over_map, map_length, map_map.
    cbn [fst snd].
    repeat split.
    - apply over_ext. intros. now rewrite over_map.
    - f_equal. apply over_ext. intros. now rewrite over_map, map_length.
    - do 3 f_equal. apply map_ext. intros. apply map_length.
  Qed.

  Lemma holds_listed (f : nat -> value) h : h one = 1 ->
    (forall s, (s < length bases)%nat -> describes (f s) (register h s)) -> holds (map f (seq 0 (length bases))) h.
  Proof.
    intros One K s. unfold held. destruct (le_lt_dec (length bases) s) as [L | L].
    - rewrite nth_overflow by now rewrite map_length, seq_length. apply (describes_ext _ _ _ (describes_constant 1)).
      intros. unfold register, channel. apply nth_error_None in L. now rewrite L, Q2R_integer.
    - rewrite (nth_indep _ _ (f O)), map_nth, seq_nth by now rewrite ?map_length, ?seq_length. now apply K.
  Qed.

  Theorem mlp_described B state h h' : alike B -> mlp arith D B h h' -> h' one = 1 -> holds state h ->
    holds (after_mlp state B) h'.
  Proof.
    intros [Fit Alike] M One K. apply (holds_listed _ _ One). intros s Hs. specialize (Alike s Hs).
    revert Alike. generalize (writers B s). intros ns Alike. unfold updated. pose proof (gathered_same s ns) as G.
    destruct (gathered s ns) as [[kept negative] others].
    set (slip := fun c => register h' s c - (register h s c + fired ns (fun s => register h s c))).
    assert (Slip : norm d slip <= (roundings u (depth ns) * (size (held state s) + terms state ns))%Q).
    { pose proof (below_plus _ _ _ _ _ (below_abs _ _ _ (proj2 (K s))) (terms_below _ _ ns K)) as N.
      pose proof (gamma_below (depth ns)) as Gam. rewrite Hu in Gam. rewrite Q2R_mult, Q2R_plus.
      match type of N with norm d ?v <= _ => apply Rle_trans with (gamma (depth ns) * norm d v); [| monotone] end.
      apply norm_scaled; [nonneg |]. intros c Hc. destruct (Alike c Hc) as (Ch & F & E).
      destruct (near_mlp _ _ _ _ _ M Ch F Fit) as [_ Err]. rewrite E in Err.
      destruct (renamed_same (channel c) ns h) as (E1 & _ & E3), (renamed_same (channel c) ns (fun a => Rabs (h a)))
        as (_ & E2 & _).
      rewrite E1, E2, E3 in Err. eapply Rle_trans; [exact Err |]. apply Rmult_le_compat_l; [nonneg | apply Rle_abs]. }
    eapply describes_ext.
    - apply describes_plus with (v' := slip);
        [apply describes_plus; [apply describes_scaled, K | apply describes_firing, K] |].
      split; [apply (below_ext _ _ _ _ Slip) | exact Slip]. intros. simpl. rewrite Q2R_integer. ring.
    - intros c _. unfold slip. rewrite (G (fun s => register h s c)). ring.
  Qed.
End Registers.
