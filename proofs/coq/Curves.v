(* Piecewise linear functions of one variable, and bounding one by its values at its knots. *)
From Tfcompile Require Export Descent Rationals.

Inductive curve := Argument | Constant (q : Q) | Plus (a b : curve) | Scale (q : Q) (a : curve) | Relu (a : curve).

Fixpoint at_real (f : curve) (t : R) : R :=
  match f with
  | Argument => t
  | Constant q => q
  | Plus a b => at_real a t + at_real b t
  | Scale q a => q * at_real a t
  | Relu a => relu (at_real a t)
  end.

Fixpoint at_rational (f : curve) (t : Q) : Q :=
  match f with
  | Argument => t
  | Constant q => q
  | Plus a b => Qred (at_rational a t + at_rational b t)
  | Scale q a => q * at_rational a t
  | Relu a => Qmax (at_rational a t) 0
  end.

Lemma Q2R_at f t : Q2R (at_rational f t) = at_real f t.
Proof. induction f; cbn [at_rational at_real]; autorewrite with reals; unfold relu; congruence. Qed.
#[export] Hint Rewrite Q2R_at : reals.

(* The values at l and h, unless some ReLU bends between them. *)
Fixpoint ends (f : curve) (l h : Q) : option (Q * Q) :=
  match f with
  | Argument => Some (l, h)
  | Constant q => Some (q, q)
  | Plus a b =>
      match ends a l h, ends b l h with
      | Some (p, q), Some (r, s) => Some (Qred (p + r), Qred (q + s))
      | _, _ => None
      end
  | Scale k a => match ends a l h with Some (p, q) => Some (k * p, k * q)%Q | None => None end
  | Relu a =>
      match ends a l h with
      | Some (p, q) =>
          if passes (0%Q <= p /\ 0%Q <= q) then Some (p, q)
          else if passes (p <= 0%Q /\ q <= 0%Q) then Some (0, 0)%Q else None
      | None => None
      end
  end.

Lemma ends_straight f (l h : Q) s : 0 <= s <= 1 -> forall p q, ends f l h = Some (p, q) ->
  at_real f (l + s * (h - l)) = p + s * (q - p).
Proof.
  intros Hs. induction f as [| k | a IHa b IHb | k a IH | a IH]; cbn [ends at_real]; intros p q.
  - now intros [= -> ->].
  - intros [= <- <-]. ring.
  - destruct (ends a l h) as [[] |], (ends b l h) as [[] |]; try easy. intros E.
    apply (f_equal (fun o => match o with Some e => (Q2R (fst e), Q2R (snd e)) | None => (0, 0) end)) in E.
    cbn [fst snd] in E. autorewrite with reals in E. injection E as <- <-.
    rewrite (IHa _ _ eq_refl), (IHb _ _ eq_refl). ring.
  - destruct (ends a l h) as [[] |]; [| easy]. intros [= <- <-]. rewrite (IH _ _ eq_refl), !Q2R_mult. ring.
  - destruct (ends a l h) as [[v w] |]; [| easy]. rewrite (IH _ _ eq_refl).
    destruct (passes (0%Q <= v /\ _)) eqn:E; [| clear E; destruct (passes _) eqn:E; [| easy]];
      apply passed in E; intros [= <- <-]; autorewrite with reals in *; piecewise; nra.
Qed.

Definition piece (f : curve) (most l h : Q) : bool :=
  match ends f l h with Some (p, q) => passes (Qabs p <= most /\ Qabs q <= most) | None => false end.
Fixpoint stays_below (f : curve) (most l : Q) (knots : list Q) (h : Q) : bool :=
  match knots with [] => piece f most l h | k :: rest => piece f most l k && stays_below f most k rest h end.

Lemma piece_below f (most l h : Q) t : piece f most l h = true -> l <= t <= h -> Rabs (at_real f t) <= most.
Proof.
  unfold piece. destruct (ends f l h) as [[p q] |] eqn:E; [| easy]. intros K%passed Ht. autorewrite with reals in K.
  assert (S : exists s, 0 <= s <= 1 /\ t = l + s * (h - l)).
  { destruct (Req_dec l h); [exists 0; lra |]. exists ((t - l) / (h - l)).
    assert ((t - l) / (h - l) * (h - l) = t - l) by (field; lra). split; [split; nra | lra]. }
  destruct S as (s & Hs & ->). rewrite (ends_straight _ _ _ _ Hs _ _ E).
  assert (- most <= p <= most /\ - most <= q <= most) by piecewise. apply Rabs_le. split; nra.
Qed.

Theorem knots_suffice f (most : Q) knots (h : Q) t :
  forall l, stays_below f most l knots h = true -> l <= t <= h -> Rabs (at_real f t) <= most.
Proof.
  induction knots as [| k rest IH]; simpl; intros l; [apply piece_below |]. intros [P S]%andb_prop Ht.
  destruct (Rle_or_lt t k); [apply (piece_below _ _ _ _ _ P) | apply (IH _ S)]; lra.
Qed.

Definition Minus (a b : curve) : curve := Plus a (Scale (-1) b).
Definition prox_curve (lo hi : option Q) (theta : Q) (t : curve) : curve :=
  let shrunk := Minus (Relu (Plus t (Constant (- theta)))) (Relu (Minus (Constant (- theta)) t)) in
  let raised := match lo with Some a => Plus shrunk (Relu (Minus (Constant a) shrunk)) | None => shrunk end in
  match hi with Some b => Minus raised (Relu (Minus raised (Constant b))) | None => raised end.

Lemma at_minus a b t : at_real (Minus a b) t = at_real a t - at_real b t.
Proof. simpl. rewrite Q2R_integer. ring. Qed.
Lemma at_prox lo hi theta f t : at_real (prox_curve lo hi theta f) t = prox lo hi theta (at_real f t).
Proof.
  unfold prox_curve, prox. set (shrunk := Minus (Relu (Plus _ _)) _).
  replace (shrink theta (at_real f t)) with (at_real shrunk t).
  - clearbody shrunk. destruct lo, hi; repeat (rewrite ?at_minus; cbn [at_real at_least at_most]); easy.
  - unfold shrunk, shrink. repeat (rewrite ?at_minus; cbn [at_real]). rewrite Q2R_opp. f_equal; f_equal; ring.
Qed.
