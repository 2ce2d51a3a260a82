(* The conditions under which a model is within its bound, and the computations that test them. *)
From Tfcompile Require Export Heads Registers.

(* Where things are. The first register holds w, and any others are scratch. *)
Record layout := {
  bases : list nat;          (* each register's first channel *)
  target : nat;              (* the register to which the heads add the gradient *)
  output : nat;              (* the channel of the prediction *)
  reused : option nat;       (* the scratch register that starts at that channel, if one does *)
  setup : option nat;        (* the block that writes the start, unless that is 0 *)
  leading : nat;             (* a step's first block, which has the heads *)
  following : list nat;      (* its other blocks *)
  steps : nat;
  closing : nat;             (* the block that writes the prediction *)
  mask : Q; gain : Q }.      (* two weights of the heads of a step *)

(* Proposed numbers. Each is tested below, so none is trusted. *)
Record witness := {
  pad : Q;                   (* an underflow is at most this many unit roundoffs *)
  root_d : Q; root_beta : Q; (* at least √d and √β *)
  longest : Q; typical : Q;  (* the largest ‖x‖ and its root mean square, with underflows *)
  eta : Q; rho : Q;          (* the exact step's size, and the factor by which it contracts *)
  ratio : Q; scale : Q;      (* the proximal map is applied to scale·(target + ratio·w) *)
  sizes : list Q;            (* the norm of each register between steps *)
  offset : Q;                (* the part of a score that does not grow with w *)
  slip : Q; reach : Q;       (* the target's error and its norm, after the heads *)
  knots : list Q; bend : Q;  (* where the MLPs or the proximal map bend, and how far they differ *)
  delta : Q; floor : Q;      (* the error of one step, and of all together *)
  moved : Q;                 (* how far the exact step moves 0 *)
  optimum : Q; start : Q;    (* the norms of the minimizer and of the start *)
  limit : Q;                 (* of the norm of w, after any number of steps *)
  distance : Q;              (* between the last w and the minimizer *)
  leftover : Q; peak : Q }.  (* what the output channel holds before the last layer, and the size of its terms *)

Definition at_most_rational (a b : Q) : Prop := a <= b.
Infix "<==" := at_most_rational (at level 70).

Definition head_at (B : block) (k : nat) : head := nth k (heads B) {| wq := []; wk := []; wv := []; wo := [] |}.
Definition unattended (B : block) (c : nat) : Prop := forall H, In H (heads B) -> row_of (wo H) c = [].
Definition leaves (B : block) (c : nat) : Prop := unattended B c /\ row_of (w2 B) c = [].

Section Conditions.
  Variables (A : arithmetic) (M : model) (P : problem) (L : layout) (W : witness) (bound : Q).
  Notation d := (features P).
  Notation n := (rows P).
  Notation D := (width M).
  Notation u := (unit_roundoff A).
  Notation count := (length (bases L)).
  Notation place := (channel (S d) (bases L)).

  Definition block_at (b : nat) : block := nth b (blocks M) no_block.
  Definition body : list nat := leading L :: following L.
  Definition before : list nat := match setup L with Some b => [b] | None => [] end.
  Definition base (s : nat) : nat := nth s (bases L) O.
  Definition untouched (c : nat) : Prop := forall b, In b (before ++ body) -> leaves (block_at b) c.

  Definition inputs_fit : Prop :=
    (0 < n)%nat /\ (S (S d) < D)%nat /\ embed M = map (fun c => [(c, 1%Q)]) (seq 0 (S d)) /\
    roles M = repeat O n ++ [1%nat] /\ role_embed M = [[(S d, 1%Q)]; [(S d, 1%Q); (S (S d), 1%Q)]] /\
    forall c, (c < 3 + d)%nat -> untouched c.
  Definition registers_fit : Prop :=
    (target L < count)%nat /\ forall s, (s < count)%nat -> (S (S d) < base s)%nat /\ (base s + d <= D)%nat.
  Definition setup_fits (B : block) : Prop :=
    length (heads B) = O /\ (forall c, (c < d)%nat -> alike 1 D (S d) [(base 0 + c)%nat] B) /\
    forall s, (s < count)%nat -> s = O \/ forall c, (c < d)%nat -> row_of (w2 B) (base s + c) = [].
  Definition step_fits (B : block) : Prop :=
    length (heads B) = 2%nat /\
    gradient_head P (base 0) (base (target L)) 1 (mask L) (gain L) (head_at B 0) /\
    gradient_head P (base 0) (base (target L)) (-1) (mask L) (- gain L) (head_at B 1) /\
    (forall s, (s < count)%nat -> s = target L \/ forall c, (c < d)%nat -> unattended B (base s + c)) /\
    (forall b, In b (following L) -> length (heads (block_at b)) = O) /\
    (forall b, In b body -> alike d D (S d) (bases L) (block_at b)).
  Definition closing_fits (B : block) : Prop :=
    length (heads B) = 2%nat /\
    prediction_head P (base 0) (output L) 1 (head_at B 0) /\ prediction_head P (base 0) (output L) (-1) (head_at B 1) /\
    row_of (w2 B) (output L) = [] /\ row_of (readout M) 0 = [(output L, 1%Q)] /\ (S (S d) < output L < D)%nat.
  Definition output_fits : Prop :=
    untouched (output L) /\ reused L = None \/
    (0 < d)%nat /\ (match reused L with Some s => s | None => count end < count)%nat /\
    given (reused L) (fun s => output L = base s).

  Definition tensors_fit : Prop :=
    inputs_fit /\ registers_fit /\ given (setup L) (fun b => setup_fits (block_at b)) /\
    step_fits (block_at (leading L)) /\ closing_fits (block_at (closing L)) /\ output_fits /\
    schedule M = before ++ concat (repeat body (steps L)) ++ [closing L].

  Open Scope Q_scope.
  Definition alpha : Q := match spectrum P with Some s => fst s | None => 0 end.
  Definition beta : Q :=
    match spectrum P with Some s => Qmin (snd s) (x_norm P * x_norm P) | None => x_norm P * x_norm P end.
  Definition size_of (s : nat) : Q := nth s (sizes W) 0.
  Definition radius : Q := size_of 0.
  Definition rate : Q := gain L * whole n / whole (S n).
  Definition steepest : Q := root_beta W * (root_beta W * radius + y_abs P).
  Definition proximal (t : curve) : curve := prox_curve (low P) (high P) (eta W * l1 P) t.

  Definition scales_hold : Prop :=
    0 <== u /\ 0 <== pad W /\ underflow A <== u * pad W /\ 0 <== root_d W /\ whole d <== root_d W * root_d W.
  Definition data_holds (rms : Q) : Prop :=
    0 <== root_beta W /\ beta <== root_beta W * root_beta W /\ x_norm P + 3 * pad W * root_d W <== longest W /\
    0 <== rms /\ (x_norm P <== rms \/ whole d * beta <== rms * rms).
  Definition contracts : Prop :=
    (0%Q < eta W)%R /\ 0 <== l1 P /\ (0%Q < rho W < 1%Q)%R /\
    1 - eta W * (l2 P + alpha) <== rho W /\ eta W * (l2 P + beta) - 1 <== rho W.

  (* The mask silences the query, and the heads add rate·gradient within [slip]. *)
  Definition heads_hold : Prop :=
    (1 + pad W) * (y_abs P + 4 * pad W) + (whole d + 2) * pad W <== offset W /\ 0 <== mask L /\
    x_norm P * radius + roundings u (d + 10) *
      (longest W * (radius + pad W * root_d W) + offset W + (1 + pad W) * mask L) <== mask L /\
    roundings u (2 * d + n + 32) *
      (size_of (target L) + Qabs rate * ((typical W * (radius + pad W * root_d W) + offset W) * typical W)
       + 2 * (Qabs (gain L) * (whole (S n) * (longest W + 1) + 1) + 1) * pad W * root_d W) <== slip W /\
    size_of (target L) + Qabs rate * steepest + slip W <== reach W.

  Definition between_steps (s : nat) : value :=
    {| carried := if (s =? 0)%nat then 1 else 0; shape := Constant 0;
       error := if (s =? 0)%nat then 0 else size_of s; size := size_of s |}.
  Definition after_heads (s : nat) : value :=
    if (s =? target L)%nat then {| carried := - ratio W; shape := Argument; error := 0; size := reach W |}
    else between_steps s.
  Definition after_blocks (bs : list nat) (state : list value) : list value :=
    fold_left (fun state b => after_mlp (S d) (bases L) u (pad W) (root_d W) radius state (block_at b)) bs state.

  (* The MLPs apply the proximal map and clear the scratch, and the whole step errs by at most [delta]. *)
  Definition step_holds (last : list value) : Prop :=
    let w := held (root_d W) last 0 in
    let old := between_steps (target L) in
    let range := reach W + Qabs (ratio W) * radius in
    stays_below (Minus (shape w) (proximal (Scale (scale W) Argument))) (bend W) (- range) (knots W) range = true /\
    0 <== bend W /\
    error w + Qabs (carried w) * radius + bend W * root_d W
      + Qabs (scale W * (carried old + ratio W) - (1 - eta W * l2 P)) * radius
      + Qabs (scale W * rate + eta W) * steepest + Qabs (scale W) * (slip W + error old) <== delta W /\
    forall s, (s < count)%nat -> s = O \/ size (held (root_d W) last s) <== size_of s.

  (* The exact step from 0 applies the proximal map to a vector whose norm is at most [first]. *)
  Definition optimum_holds (first : Q) : Prop :=
    let at_point t := Qabs (at_rational (proximal Argument) t) in
    (at_point 0 * root_d W + first <== moved W \/ Qmax (at_point (- first)) (at_point first) * root_d W <== moved W) /\
    (moved W <== (1 - rho W) * optimum W \/ match w_norm P with Some b => b | None => optimum W + 1 end <== optimum W).

  Definition started (B : block) (c : nat) : Q :=
    let v := held 1 (after_mlp (S d) [(base 0 + c)%nat] u (pad W) 1 0 [fixed 1 0] B) 0 in
    Qabs (at_rational (shape v) 0) + error v.
  Definition start_holds : Prop :=
    0 <== start W /\ (forall s, (s < count)%nat -> 0 <== size_of s) /\ start W <== radius /\
    given (setup L) (fun b => over_up (seq 0 d) (fun c => let s := started (block_at b) c in s * s)
      <== start W * start W).

  (* No step leaves the ball, because none moves away from the minimizer or because the norm grows slowly. *)
  Definition loop_holds : Prop :=
    0 <== floor W /\ delta W <== (1 - rho W) * floor W /\
    moved W + delta W <== (1 - rho W) * limit W /\ start W <== limit W /\
    (2 * optimum W + start W + floor W <== radius \/
     limit W - power downward (rho W) (steps L) * (limit W - start W) <== radius) /\
    power upward (rho W) (steps L) * (optimum W + start W) + (1 - power downward (rho W) (steps L)) * floor W
      <== distance W.

  Definition bound_holds : Prop :=
    0 <== leftover W /\ given (reused L) (fun s => size_of s <== leftover W) /\
    leftover W + (longest W * (optimum W + distance W + pad W * root_d W) + whole d * pad W) * (1 + pad W)
      + (2 * (whole (S n) * (2 + pad W) + 2) + 1) * pad W <== peak W /\
    leftover W + x_norm P * distance W + roundings u (2 * d + n + 27) * peak W <== bound.

  Definition numbers_hold : Prop :=
    scales_hold /\ data_holds (typical W - 3 * pad W * root_d W) /\ contracts /\ heads_hold /\
    step_holds (after_blocks body (map after_heads (seq 0 count))) /\
    optimum_holds (eta W * root_beta W * y_abs P) /\ start_holds /\ loop_holds /\ bound_holds.

  #[local] Instance same_option : Same (option nat).
  Proof. intros a b. decide equality. apply Nat.eq_dec. Defined.
  #[local] Instance test_at_most a b : Test (a <== b) := test_rational_le a b.
  #[local] Instance test_step last : Test (step_holds last).
  Proof. unfold step_holds. cbv zeta. exact _. Defined.
  #[export] Instance test_tensors : Test tensors_fit := _.
  #[export] Instance test_numbers : Test numbers_hold.
  Proof. unfold numbers_hold, optimum_holds. cbv zeta. exact _. Defined.
End Conditions.
