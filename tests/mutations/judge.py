"""Holds a model against the program that was asked for."""

import itertools

import numpy as np

import tfcompile as tfc
from mutations.cases import Case
from tfcompile import testing
from tfcompile.audit import inputs
from tfcompile.ir.interpreter import Interpreter
from tfcompile.ir.storage import graph_of


def error_over_bound(model: tfc.Transformer, case: Case) -> float:
    """The largest that is found, over all outputs. Above 1, the bound is false.

    A certificate speaks of the stored graph, and a faulty rewrite may store another. So on the falsifier's extremes
    and its worst input, the distance between that graph and the program is added to the error.
    """
    finding, graph = tfc.falsify(model, examples=4, steps=2), graph_of(model.metadata)
    kinds = itertools.product(inputs.SPECTRA, inputs.LABELS)
    recipes = [inputs.Recipe(i, spectrum, "gaussian", labels, "random") for i, (spectrum, labels) in enumerate(kinds)]
    extremes = inputs.Domain(model.metadata).build(recipes)
    inside = model.check(*extremes).holds.all(axis=1)
    ratios = [finding.ratio]
    for examples in ([finding.example], list(itertools.compress(zip(*extremes, strict=True), inside))):
        if not examples:
            continue
        batch = inputs.stacked(examples)  # the worst input of a causal model may be a shorter prefix
        errors, stored = testing.claim_errors(model, *batch), Interpreter(*batch)
        for output, claim in zip(graph.outputs, model.metadata.certificate.claims, strict=True):
            meant = tfc.interpret(case.program, *batch, case.params, assume=case.assume, output=output.name)
            apart = np.linalg.norm(stored.form(output.form)[:, -1] - meant.reshape(len(batch.X), -1), axis=1)
            ratios.append((errors[output.name][:, 0] + apart).max() / max(claim.value, 1e-300))
    return float(np.nan_to_num(ratios, nan=np.inf).max())
