(* Real arithmetic: its runs are runs of every arithmetic, and on rational data one of them can be computed. *)
From Tfcompile Require Export Rationals.

Lemma Forall2_weaken {X Y} (R S : X -> Y -> Prop) a b : (forall x y, R x y -> S x y) -> Forall2 R a b -> Forall2 S a b.
Proof. induction 2; auto. Qed.

Section Weaken.
  Variable A : arithmetic.
  Hypotheses (Hu : 0 <= unit_roundoff A) (Hunderflow : 0 <= underflow A).

  Lemma rounds_weaken x y : rounds real_arithmetic x y -> rounds A x y.
  Proof. intros [E Z]. simpl in E. rewrite Q2R_integer in E. split; [pose proof (Rabs_pos x); nra | easy]. Qed.
  Lemma total_weaken l s : total real_arithmetic l s -> total A l s.
  Proof.
    induction 1 as [| l p q a b s Perm _ Ta _ Tb [E Z]]; [constructor |]. apply (total_two _ _ _ _ _ _ _ Perm Ta Tb).
    simpl in E. rewrite Q2R_integer in E. split; [pose proof (Rabs_pos (a + b)); nra | easy].
  Qed.
  Lemma accumulates_weaken start terms s : accumulates real_arithmetic start terms s -> accumulates A start terms s.
  Proof. intros (l & F & T%total_weaken). exists l. split; [exact (Forall2_weaken _ _ _ _ rounds_weaken F) | easy]. Qed.
  Hint Resolve rounds_weaken accumulates_weaken : core.

  Lemma attends_weaken T D h H out : attends real_arithmetic T D h H out -> attends A T D h H out.
  Proof.
    intros (q & k & v & score & weight & mixed & before & after & Div & All).
    exists q, k, v, score, weight, mixed, before, after. split; [easy |]. intros i (? & ? & ? & Sc & Mix)%All.
    unfold applies, inner in *. do 3 (split; [auto |]). split; [intros j []%Sc | intros c []%Mix]; auto.
  Qed.
  Lemma layers_weaken T D Bs : forall h h', layers real_arithmetic T D Bs h h' -> layers A T D Bs h h'.
  Proof.
    induction Bs as [| B rest IH]; [easy |]. intros h h' (next & (middle & (outs & Heads & Acc) & Mlp) & Rest).
    exists next. split; [| auto]. exists middle. split.
    - exists outs. split; [exact (Forall2_weaken _ _ _ _ (attends_weaken T D h) Heads) | auto].
    - intros i (pre & ? & ?)%Mlp. exists pre. unfold applies, inner in *. auto.
  Qed.

  Theorem run_weaken M d n x y out : run real_arithmetic M d n x y out -> run A M d n x y out.
  Proof.
    intros (input & first & last & Embed & Run%layers_weaken & Read). exists input, first, last.
    unfold inner in *. split; [intros i []%Embed |]; auto.
  Qed.
End Weaken.

Theorem within_real_arithmetic A M P bound :
  passes (0%Q <= unit_roundoff A /\ 0%Q <= underflow A) = true -> within A M P bound ->
    within real_arithmetic M P bound.
Proof.
  intros Signs%passed K x y w out Best Assumed Run. rewrite Q2R_integer in Signs. now apply (K x y), run_weaken.
Qed.

(** * The forward pass as a function on rationals *)

(* f below n, with each value computed once. *)
Definition stored {X : Type} (default : X) (n : nat) (f : nat -> X) : nat -> X :=
  let values := map f (seq 0 n) in fun c => nth c values default.
Definition table (T n : nat) (f : nat -> nat -> Q) := stored (fun _ => 0%Q) T (fun i => stored 0%Q n (f i)).

Definition add_exactly (a b : Q) : Q := if Qeq_bool a 0 then b else Qred (a + b).
Definition add_up (start : Q) (terms : list Q) : Q := fold_right add_exactly start terms.
Definition weight_at (m : matrix) (r c : nat) : Q :=
  add_up 0 (map (fun e : nat * Q => if fst e =? c then snd e else 0%Q) (nth r m [])).
Definition multiplied (n : nat) (a b : nat -> Q) : list Q := map (fun c => a c * b c)%Q (seq 0 n).
Definition projected (T D : nat) (m : matrix) (h : nat -> nat -> Q) :=
  table T (length m) (fun i r => add_up 0 (multiplied D (weight_at m r) (h i))).

Definition scores_of T D h (H : head) :=
  let q := projected T D (wq H) h in let k := projected T D (wk H) h in
  table T T (fun i j => add_up 0 (multiplied (length (wq H)) (q i) (k j))).
Definition mixed_by T D h (H : head) :=
  let s := scores_of T D h H in let v := projected T D (wv H) h in
  table T (length (wv H)) (fun i c => add_up 0 (multiplied T (fun j => Qmax (s i j) 0 / whole T)%Q (fun j => v j c))).
Definition after_attention T D (B : block) h :=
  let outs := map (fun H => (H, mixed_by T D h H)) (heads B) in
  table T D (fun i c => add_up (h i c)
    (flat_map (fun p => multiplied (length (wv (fst p))) (weight_at (wo (fst p)) c) (snd p i)) outs)).
Definition after_neurons T D (B : block) h :=
  let pre := projected T D (w1 B) h in
  table T D (fun i c => add_up (h i c) (multiplied (length (w1 B)) (weight_at (w2 B) c) (fun f => Qmax (pre i f) 0))).
Definition after_layers T D (Bs : list block) h :=
  fold_left (fun h B => after_neurons T D B (after_attention T D B h)) Bs h.

Definition token_of (d n : nat) (x : nat -> nat -> Q) (y : nat -> Q) (i c : nat) : Q :=
  if c <? d then x i c else if i <? n then y i else 0%Q.
Definition after_embedding (M : model) d n x y := table (S n) (width M) (fun i c =>
  add_up (weight_at (role_embed M) (nth i (roles M) O) c)
    (multiplied (S d) (weight_at (embed M) c) (token_of d n x y i))).
Definition forward (M : model) (d n : nat) (x : nat -> nat -> Q) (y : nat -> Q) : Q :=
  let Bs := map (fun b => nth b (blocks M) no_block) (schedule M) in
  add_up 0 (multiplied (width M) (weight_at (readout M) 0)
    (after_layers (S n) (width M) Bs (after_embedding M d n x y) n)).

Notation reals h := (fun i c : nat => Q2R (h i c)).

Lemma stored_at {X} (default : X) n f c : (c < n)%nat -> stored default n f c = f c.
Proof.
  intros. unfold stored. rewrite (nth_indep _ _ (f O)), map_nth, seq_nth; now rewrite ?map_length, ?seq_length.
Qed.
Lemma table_at T n f i c : (i < T)%nat -> (c < n)%nat -> table T n f i c = f i c.
Proof. intros. unfold table. now rewrite !stored_at. Qed.
Lemma Q2R_add_exactly a b : Q2R (add_exactly a b) = a + b.
Proof.
  unfold add_exactly. destruct (Qeq_bool a 0) eqn:E; [apply RMicromega.Qeq_true in E; rewrite E |];
    autorewrite with reals; lra.
Qed.
Lemma Q2R_weight m r c : entry m r c = weight_at m r c.
Proof.
  unfold entry, weight_at, add_up.
  induction (nth r m []) as [| e l IH]; cbn [map fold_right]; [now rewrite Q2R_integer |].
  rewrite Q2R_add_exactly, IH. destruct (fst e =? c); now rewrite ?Q2R_integer.
Qed.
Lemma rounds_exactly x y : x = y -> rounds real_arithmetic x y.
Proof. intros ->. split; [simpl; rewrite Q2R_integer; piecewise | easy]. Qed.

Lemma accumulates_exactly (start : Q) terms (s : R) l : s = start -> l = map Q2R terms ->
  accumulates real_arithmetic s l (add_up start terms).
Proof.
  intros -> ->. exists (map Q2R terms).
  split; induction terms as [| a l IH]; simpl; try constructor; auto using rounds_exactly.
  apply total_two with [Q2R a] (Q2R start :: map Q2R l) a (add_up start l); [constructor .. | easy |].
  rewrite Q2R_add_exactly. repeat split; [simpl; rewrite Q2R_integer; piecewise | lra | lra].
Qed.
Lemma products_exactly n (a b : vector) (p q : nat -> Q) : (forall c, a c = p c) -> (forall c, b c = q c) ->
  products n a b = map Q2R (multiplied n p q).
Proof. intros Ea Eb. unfold multiplied. rewrite map_map. apply map_ext. intros. now rewrite Q2R_mult, Ea, Eb. Qed.
Lemma inner_exactly n (a b : vector) (p q : nat -> Q) : (forall c, a c = p c) -> (forall c, b c = q c) ->
  inner real_arithmetic n a b (add_up 0 (multiplied n p q)).
Proof. intros. apply accumulates_exactly; [now rewrite Q2R_integer | now apply products_exactly]. Qed.
Lemma applies_exactly T D m (h : nat -> nat -> Q) i : (i < T)%nat ->
  applies real_arithmetic m D (fun c => h i c) (fun r => projected T D m h i r).
Proof. intros Hi r Hr. unfold projected. rewrite table_at by easy. apply inner_exactly; [apply Q2R_weight | easy]. Qed.

Lemma attends_exactly T D (h : nat -> nat -> Q) H : attends real_arithmetic T D (reals h) H (reals (mixed_by T D h H)).
Proof.
  exists (reals (projected T D (wq H) h)), (reals (projected T D (wk H) h)), (reals (projected T D (wv H) h)),
    (reals (scores_of T D h H)), (fun i j => relu (scores_of T D h H i j) / INR T),
      (reals (mixed_by T D h H)), (INR T), 1.
  split; [now left |]. intros i Hi. do 3 (split; [now apply applies_exactly |]).
  split; intros j Hj; (split; [| apply rounds_exactly; lra]); [unfold scores_of | unfold mixed_by];
    rewrite table_at by easy; apply inner_exactly; try easy. intros. now autorewrite with reals.
Qed.

Lemma layers_exactly T D Bs : forall h : nat -> nat ->
  Q, layers real_arithmetic T D Bs (reals h) (reals (after_layers T D Bs h)).
Proof.
  induction Bs as [| B rest IH]; intros h; [easy |]. eexists. split; [| apply IH].
  exists (reals (after_attention T D B h)). split.
  - exists (map (fun H => reals (mixed_by T D h H)) (heads B)). split.
    + induction (heads B); constructor; [apply attends_exactly | easy].
    + intros i c Hi Hc. unfold after_attention. rewrite table_at by easy. apply accumulates_exactly; [easy |].
      induction (heads B) as [| H l IHl]; [easy |]. cbn [map combine flat_map]. rewrite map_app, IHl. f_equal.
      apply products_exactly; [apply Q2R_weight | easy].
  - intros i Hi. eexists. split; [apply (applies_exactly T), Hi |]. intros c Hc. unfold after_neurons.
    rewrite table_at by easy.
    apply accumulates_exactly, products_exactly; [easy | apply Q2R_weight |]. intros. now autorewrite with reals.
Qed.

Theorem forward_runs M d n (x : nat -> nat -> Q) (y : nat -> Q) :
  run real_arithmetic M d n (reals x) (fun j => y j) (forward M d n x y).
Proof.
  exists (reals (token_of d n x y)), (reals (after_embedding M d n x y)). eexists.
  split; [| split; [apply layers_exactly |]].
  - intros i Hi. split; intros c Hc.
    + apply rounds_exactly. unfold token, token_of. destruct (c <? d), (i <? n); now rewrite ?Q2R_integer.
    + unfold after_embedding. rewrite table_at by easy.
      apply accumulates_exactly, products_exactly; auto using Q2R_weight.
  - apply inner_exactly; [apply Q2R_weight | easy].
Qed.
