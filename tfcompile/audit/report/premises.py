"""What a bound rests on, in sentences: the assumptions on the data, and what is trusted."""

from tfcompile.audit.report.numbers import in_full
from tfcompile.audit.report.voice import Voice
from tfcompile.audit.verification import Audit
from tfcompile.certificates import findings
from tfcompile.format.llama import OPEN, SILU_ROUNDINGS
from tfcompile.ir import graph as g
from tfcompile.ir import measure
from tfcompile.ir.choices import CLEAN, Test, is_label
from tfcompile.ir.circuit import Write, descend
from tfcompile.ir.premises import fewest_rows
from tfcompile.ir.program import Assumed
from tfcompile.kernel.rules.spectral import SPECTRAL

_OF_A_LLAMA = [
    "The identities that move shared values out of a mean, and the norm of a product's tensor. They are tested, and "
    "not proved.",
    f"That silu(t) is within {SILU_ROUNDINGS} roundings of its value or within 2^-120, and silu({OPEN}) is {OPEN}.",
    "That softmax is computed by its definition, with exp(0) = 1, and with the weight 0 for later tokens.",
    "That rsqrt is exact at powers of 4, and within a few roundings elsewhere.",
]


def assumptions(audit: Audit, voice: Voice) -> list[str]:
    metadata, graph, naming = audit.checkpoint.metadata, audit.analysis.setting.graph, voice.naming
    assumed = metadata.assumptions
    queries = "each token's query's" if metadata.target.causal else "the query's"
    rows = f"There are {assumed.n} context rows of {assumed.d} features."
    if metadata.target.causal:
        rows = f"The context is a prefix of {fewest_rows(graph)} to {assumed.n} rows of {assumed.d} features."
        rows += " Each mean runs over those of its rows that the prefix has."
        rows += " The limits on features and labels also apply to any later tokens."
    lines = [
        rows + " Each feature is first standardized, outside the network." * metadata.standardize,
        f"Every row's features, {queries} too, have a norm of at most {in_full(assumed.x_norm)}.",
        f"Every label has a magnitude of at most {in_full(assumed.y_abs)}.",
    ]
    lines += [_of_value(entry, voice) for entry in graph.assumed]
    lines += [
        f"The value of {naming.name(node)} is at most 0 or at least 1, to {CLEAN:g}{naming.where(node.guards)}."
        for node in graph.nodes
        if isinstance(node, Test)
    ]
    for features, over in graph.fits if assumed.spectrum else ():
        low, high = map(in_full, assumed.spectrum or (0, 0))
        name = naming.form(features)
        opening, z = ("The", name) if name.isidentifier() else (f"For z = {name}, the", "z")
        lines.append(
            f"{opening} eigenvalues of the mean of {z} {z}ᵀ over {naming.rows(over)} "
            f"lie from {low} to {high}{naming.where(g.guards(features))}."
        )
    lines += [f"The user's hypothesis, which nothing checks: {voice.text(text)}." for text in audit.evidence.hypotheses]
    groups: dict[str, list[g.Loop]] = {}
    for loop in dict.fromkeys(findings.minimizers(audit.analysis)):
        groups.setdefault(naming.where(loop.guards), []).append(loop)
    for where, loops in groups.items():
        said = "Each of " * (len(loops) > 1) + voice.loops(loops)
        lines.append(
            f"{said[0].upper()}{said[1:]} has a fixed point of norm at most {in_full(assumed.w_norm or 0)}{where}."
        )
    return lines


def _of_value(entry: Assumed, voice: Voice) -> str:
    form, loop, interval = entry.place.form, entry.place.loop, measure.interval(entry.low, entry.high)
    where = voice.naming.where(g.guards(form) | (loop.guards if loop else frozenset()))
    if is_label(form):
        return f"Labels take values {interval}{where}."
    rows = (" in the context rows" if entry.labelled else " in every row") * form.per_row
    steps = f" at {'the fixed point' if loop.endless else 'each step'} of {voice.loop(loop)}" if loop else ""
    return f"{voice.naming.within(loop).form(form)} takes values {interval}{rows}{steps}{where}."


def trusted(audit: Audit) -> list[str]:
    execution, ulps = audit.analysis.execution, audit.checkpoint.metadata.target.exp_ulps
    spectral = any(run.rule is SPECTRAL for run in execution.loops)
    return [
        "The checker's own code, with Python, SymPy's derivatives, and the rationals and balls of FLINT and Arb.",
        "The code that puts the checker's conclusions into the words of this report.",
        "That the grounds named at each step imply its lemma's hypotheses.",
        "The count of the roundings that one term of each write passes through. It is tested, and not proved.",
        *["The count of roundings in the spectral rule's own floats. It is tested, and not proved."] * spectral,
        *["The identities that move shared values out of a mean's keys and values. They are tested, and not proved."]
        * any(isinstance(item, Write) and item.identity is not None for item in descend(audit.circuit.body)),
        *_OF_A_LLAMA * audit.checkpoint.metadata.target.llama,
        "That the engine which runs the model computes the documented forward pass. It is tested, and not proved.",
        "That the program printed here is the one you mean. Names, column headers and source text are not checked.",
        "That the model runs in IEEE arithmetic of its own precision: TF32 and autocast void the bound.",
        *[f"That softmax is computed by its definition, with an exp that is within {ulps} units in the last place."]
        * bool(ulps),
        *["That an overflow in the solver, which is not checked, changes no output unless to NaN or infinity."]
        * any(found.by_residual for found in audit.analysis.conclusions),
        "That your data meets the assumptions; model.check and tfcompile run test them in floating point.",
    ]
