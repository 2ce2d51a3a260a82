"""Hypothesis strategies for well-typed programs, as trees."""

from hypothesis import strategies as st

NUMBERS = st.sampled_from(["1", "-1", "1/2", "-3/10", "2", "1/10", "0", "7/4"])
FUNCTIONS = {
    "tanh": lambda m, t: m.tanh(t),
    "sigmoid": lambda m, t: 1 / (1 + m.exp(-t)),
    "sin": lambda m, t: m.sin(t),
    "bump": lambda m, t: 1 / (1 + t**2),
    "softplus": lambda m, t: m.log(1 + m.exp(t)),
    "root": lambda m, t: m.sqrt(1 + t**2) - t / 2,
}
VIEWS = st.sampled_from(["all", "all", "first", "odd"])
SMOOTH_WEIGHTS = ("tanh", "sigmoid")


@st.composite
def expressions(draw, vector, rows, label, states, depth):
    """`rows`: it may differ by row; `label`: it may read y; `states`: the (vector, rows) of each visible state."""

    def sub(vector=vector, rows=rows, label=label, states=states, less=1):
        return draw(expressions(vector, rows, label, states, depth - less))

    visible = [("state", i) for i, kind in enumerate(states) if kind[0] == vector and kind[1] <= rows]
    leaves = visible * 2 + ([("x",)] * 2 if vector and rows else []) + ([("y", 0), ("y", -1)] * (label > vector))
    leaves += [("mean", ("x",) if vector else ("y", 0), "all")] + (
        [("index", ("x",), 0)] if rows and not vector else []
    )
    if depth <= 0:
        return draw(st.sampled_from([*leaves, ("vector" if vector else "number", draw(NUMBERS))]))
    kinds = ["scale", "relu", "abs", "clip", "max", "apply", "repeat", "leaf", "divide", "name", "assume"]
    kinds += ["select", "when"] + ["add", "times", "mean", "attend"] * 2
    kind = draw(
        st.sampled_from(
            kinds
            + (
                ["rotate", "matrix", "softmax", "outer", "descent", "descent", "linear"]
                if vector
                else ["inner", "inner", "index", "settle"]
            )
        )
    )
    if kind == "leaf":
        return sub(less=depth)
    if kind in ("add", "max"):
        return kind, sub(), sub()
    if kind in ("scale", "clip"):
        return kind, sub(), draw(NUMBERS)
    if kind in ("relu", "abs", "rotate", "matrix", "softmax"):
        return kind, sub()
    if kind == "apply":
        return kind, sub(), draw(st.sampled_from(sorted(FUNCTIONS)))
    if kind in ("times", "inner"):
        shared = draw(st.booleans())
        other = sub(
            vector=kind == "inner" or (vector and draw(st.booleans())),
            rows=rows and not shared,
            label=label and not shared,
        )
        return kind, *draw(st.permutations([sub(vector=vector or kind == "inner"), other]))
    if kind == "outer":
        return kind, sub(rows=True, label=True), sub(rows=True, label=True, less=2), sub(less=2)
    if kind == "index":
        return kind, sub(vector=True), draw(st.sampled_from([0, -1]))
    if kind == "mean":
        return kind, sub(rows=True, label=True), draw(VIEWS)
    if kind == "divide":
        return kind, sub(), sub(vector=False)
    if kind in ("name", "assume"):
        return kind, sub()
    if kind == "attend":
        paired = draw(st.booleans())
        sides = sub(vector=paired), sub(vector=paired, rows=True, label=True), sub(rows=True, label=True)
        function = draw(st.sampled_from([None, None, "relu", "tanh", "sigmoid", "bump"]))
        return kind, *sides, function, function in ("sigmoid", "bump") and draw(st.booleans()), draw(VIEWS)
    if kind in ("select", "when"):
        deciding = [sub(vector=False, rows=False, label=False, states=[]) for _ in range(1 + (kind == "select"))]
        return kind, deciding, [sub(states=[]), sub(states=[])]
    if kind == "linear":
        method = draw(st.sampled_from(["momentum", "schedule", "limit", "twice", "newton", "by row"]))
        method = "momentum" if method in ("newton", "by row") and not rows else method
        return kind, sub(vector=False, rows=True, label=True, less=2), method, draw(st.sampled_from([2, 5, 17]))
    if kind == "settle":
        return kind, sub(rows=False, label=False)
    if kind == "descent":
        weight = draw(st.sampled_from(["linear", "clip", *SMOOTH_WEIGHTS]))
        prox = draw(st.sampled_from([None, "l1", "box"]))
        target = sub(vector=False, rows=True, label=True, less=2)
        steps = draw(st.sampled_from([1, 3, 20, None]))
        return kind, target, weight, prox, draw(st.sampled_from(["1/2", "1"] + ["0"] * (steps is not None))), steps
    carried = [(vector, rows and draw(st.booleans()))] + [(draw(st.booleans()), False)] * draw(st.booleans())
    starts = [sub(vector=v, rows=r, label=False, less=2) for v, r in carried]
    updates = [sub(vector=v, rows=r, label=False, states=states + carried) for v, r in carried]
    return kind, draw(st.sampled_from([1, 2, 3, 11])), draw(st.booleans()), starts, updates


def programs(depth=3):
    return st.tuples(expressions(False, True, False, [], depth), expressions(True, True, False, [], depth - 1))


def for_a_decoder(tree):
    """With the even rows in place of all but the last, which no prefix knows."""
    if isinstance(tree, tuple | list):
        return type(tree)(map(for_a_decoder, tree))
    return "even" if tree == "first" else tree


def for_a_llama(tree):
    """With all rows in every mean, and with sums in place of choices. Inside a mean, no function bends its argument."""

    def changed(tree, averaged):
        if not isinstance(tree, tuple | list) or not tree:
            return "all" if tree in ("first", "odd", "even") else tree
        kind = tree[0] if isinstance(tree[0], str) else None
        if kind in ("select", "when"):
            return changed(("add", *tree[2][:2]), averaged)
        if averaged and kind in ("clip", "relu", "abs", "apply", "softmax", "settle", "max", "divide"):
            return changed(tree[1], averaged)
        if kind in ("descent", "attend"):
            tree = (kind, tree[1], "linear", *tree[3:]) if kind == "descent" else tree[:4]
        averaged |= kind in ("mean", "outer", "attend", "descent", "linear")
        return type(tree)(changed(part, averaged) for part in tree)

    return changed(tree, False)
