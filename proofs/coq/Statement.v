(* What an exported theorem says. It is [within], at the end; the rest defines its words. *)
From Coq Require Export List Permutation QArith Qreals Reals.
Export ListNotations.
Global Open Scope R_scope.
Coercion Q2R : Q >-> R.

(** * Vectors *)

(* Coordinates count from 0. Each use says how many there are. *)
Definition vector := nat -> R.
Fixpoint sum (n : nat) (v : vector) : R := match n with O => 0 | S m => sum m v + v m end.
Definition dot (n : nat) (a b : vector) : R := sum n (fun c => a c * b c).
Definition norm (n : nat) (v : vector) : R := sqrt (dot n v v).
Definition relu (t : R) : R := Rmax t 0.

(** * The tensors of a version 1 checkpoint *)

(* A matrix lists its rows, and a row lists its non-zero entries as (column, value). *)
Definition matrix := list (list (nat * Q)).
Definition entry (m : matrix) (r : nat) : vector := fun c =>
  fold_right (fun (e : nat * Q) rest => (if fst e =? c then Q2R (snd e) else 0) + rest) 0 (nth r m []).

Record head := { wq : matrix; wk : matrix; wv : matrix; wo : matrix }.
Record block := { heads : list head; w1 : matrix; w2 : matrix }.
Record model := {
  width : nat; embed : matrix; roles : list nat; role_embed : matrix;
  blocks : list block; schedule : list nat; readout : matrix }.
Definition no_block : block := {| heads := []; w1 := []; w2 := [] |}.

(** * Arithmetic *)

(* The unit roundoff, and the most that an underflow may lose. Overflow is not modelled. *)
Record arithmetic := { unit_roundoff : Q; underflow : Q }.
Definition real_arithmetic := {| unit_roundoff := 0; underflow := 0 |}.
Definition binary64 := {| unit_roundoff := 2 ^ (-53); underflow := 2 ^ (-1022) |}.
Definition binary32 := {| unit_roundoff := 2 ^ (-24); underflow := 2 ^ (-126) |}.

Section Forward.
  Variable A : arithmetic.

  (* A product, a quotient or a converted input with the exact value x may come out as y. *)
  Definition rounds (x y : R) : Prop :=
    Rabs (y - x) <= unit_roundoff A * Rabs x + underflow A /\ (x = 0 -> y = 0).

  (* a + b may come out as s. *)
  Definition adds (a b s : R) : Prop :=
    Rabs (s - (a + b)) <= unit_roundoff A * Rabs (a + b) /\ (a = 0 -> s = b) /\ (b = 0 -> s = a).

  (* A list may add up to s, in any order and any grouping. *)
  Inductive total : list R -> R -> Prop :=
  | total_one x : total [x] x
  | total_two l left right a b s :
      Permutation l (left ++ right) -> total left a -> total right b -> adds a b s -> total l s.

  (* start plus some products may come out as s. *)
  Definition accumulates (start : R) (terms : list R) (s : R) : Prop :=
    exists rounded, Forall2 rounds terms rounded /\ total (start :: rounded) s.
  Definition products (n : nat) (a b : vector) : list R := map (fun c => a c * b c) (seq 0 n).
  Definition inner (n : nat) (a b : vector) (s : R) : Prop := accumulates 0 (products n a b) s.
  Definition applies (m : matrix) (n : nat) (v out : vector) : Prop :=
    forall r, (r < length m)%nat -> inner n (entry m r) v (out r).

  (** * The forward pass *)

  (* There are T tokens of D channels, and h i is the residual stream at token i. *)
  Variables T D : nat.

  (* out i is Σ_j relu ⟨q h_i, k h_j⟩ · v h_j / T. The division may come before the sum or after it. *)
  Definition attends (h : nat -> vector) (H : head) (out : nat -> vector) : Prop :=
    exists (q k v score weight mixed : nat -> vector) (before after : R),
      (before = INR T /\ after = 1 \/ before = 1 /\ after = INR T) /\
      forall i, (i < T)%nat ->
        applies (wq H) D (h i) (q i) /\ applies (wk H) D (h i) (k i) /\ applies (wv H) D (h i) (v i) /\
        (forall j, (j < T)%nat ->
           inner (length (wq H)) (q i) (k j) (score i j) /\ rounds (relu (score i j) / before) (weight i j)) /\
        (forall c, (c < length (wv H))%nat ->
           inner T (weight i) (fun j => v j c) (mixed i c) /\ rounds (mixed i c / after) (out i c)).

  Definition written (i c : nat) (p : head * (nat -> vector)) : list R :=
    products (length (wv (fst p))) (entry (wo (fst p)) c) (snd p i).
  Definition attention (B : block) (h h' : nat -> vector) : Prop :=
    exists outs, Forall2 (attends h) (heads B) outs /\
      forall i c, (i < T)%nat -> (c < D)%nat ->
        accumulates (h i c) (flat_map (written i c) (combine (heads B) outs)) (h' i c).

  Definition mlp (B : block) (h h' : vector) : Prop :=
    exists pre, applies (w1 B) D h pre /\
      forall c, (c < D)%nat ->
        accumulates (h c) (products (length (w1 B)) (entry (w2 B) c) (fun f => relu (pre f))) (h' c).

  Definition layer (B : block) (h h' : nat -> vector) : Prop :=
    exists middle, attention B h middle /\ forall i, (i < T)%nat -> mlp B (middle i) (h' i).
  Fixpoint layers (Bs : list block) (h h' : nat -> vector) : Prop :=
    match Bs with [] => h' = h | B :: rest => exists next, layer B h next /\ layers rest next h' end.
End Forward.

(* The context is (x i, y i) for i < n. The query is x n, and its label is 0. *)
Definition token (d n : nat) (x : nat -> vector) (y : vector) (i : nat) : vector :=
  fun c => if c <? d then x i c else if i <? n then y i else 0.

(* The model's prediction may come out as [out]. *)
Definition run (A : arithmetic) (M : model) (d n : nat) (x : nat -> vector) (y : vector) (out : R) : Prop :=
  exists input first last : nat -> vector,
    (forall i, (i < S n)%nat ->
       (forall c, (c < S d)%nat -> rounds A (token d n x y i c) (input i c)) /\
       (forall c, (c < width M)%nat ->
          accumulates A (entry (role_embed M) (nth i (roles M) O) c)
                      (products (S d) (entry (embed M) c) (input i)) (first i c))) /\
    layers A (S n) (width M) (map (fun b => nth b (blocks M) no_block) (schedule M)) first last /\
    inner A (width M) (entry (readout M) 0) (last n) out.

(** * The assumptions and the objective *)

(* [None] means that there is no such assumption, or no such side of the box. *)
Record problem := {
  features : nat; rows : nat; x_norm : Q; y_abs : Q; spectrum : option (Q * Q); w_norm : option Q;
  l2 : Q; l1 : Q; low : option Q; high : option Q }.
Definition given {X : Type} (o : option X) (holds : X -> Prop) : Prop :=
  match o with Some value => holds value | None => True end.

Section Problem.
  Variables (P : problem) (x : nat -> vector) (y : vector).
  Let d := features P.
  Let n := rows P.
  Definition mean (v : vector) : R := sum n v / INR n.

  Definition objective (w : vector) : R :=
    mean (fun j => (dot d (x j) w - y j) ^ 2) / 2 + l2 P / 2 * dot d w w + l1 P * sum d (fun c => Rabs (w c)).
  Definition feasible (w : vector) : Prop :=
    forall c, (c < d)%nat -> given (low P) (fun a : Q => a <= w c) /\ given (high P) (fun b : Q => w c <= b).
  Definition minimizer (w : vector) : Prop := feasible w /\ forall v, feasible v -> objective w <= objective v.

  (* The third line says that the eigenvalues of mean(x xᵀ) lie in the spectrum. w is the minimizer. *)
  Definition assumed (w : vector) : Prop :=
    (forall i, (i <= n)%nat -> norm d (x i) <= x_norm P) /\
    (forall j, (j < n)%nat -> Rabs (y j) <= y_abs P) /\
    given (spectrum P) (fun s : Q * Q => forall v,
      fst s * dot d v v <= mean (fun j => dot d (x j) v ^ 2) <= snd s * dot d v v) /\
    given (w_norm P) (fun b : Q => norm d w <= b).
End Problem.

(** * The theorem *)

Definition within (A : arithmetic) (M : model) (P : problem) (bound : Q) : Prop :=
  forall x y w out,
    minimizer P x y w -> assumed P x y w -> run A M (features P) (rows P) x y out ->
    Rabs (out - dot (features P) (x (rows P)) w) <= bound.
