import numpy as np
import pytest
import sympy
from hypothesis import Phase, event, given, reject, settings
from hypothesis import strategies as st

import tfcompile as tfc
from support import random_programs, random_trees
from tfcompile import testing


@pytest.mark.parametrize(
    "options",
    [
        *({}, {"functions": "heads"}, {"dtype": "float32"}, {"optimize": True}),
        {"attention": "softmax", "reuse": False},
        *({"target": "decoder"} | more for more in ({}, {"dtype": "float32"}, {"optimize": True, "reuse": False})),
        *({"target": "llama"} | more for more in ({}, {"optimize": True, "reuse": False})),
    ],
    ids=lambda options: "-".join(str(value) if key == "target" else key for key, value in options.items()),
)
@settings(max_examples=2 * settings().max_examples, phases=[Phase.generate])  # shrinking would take minutes
@given(trees=random_trees.programs(), assume=testing.assumptions(max_k=2), data=st.data())
def test_both_engines_stay_within_the_certificate(options, trees, assume, data):
    adapted = {"decoder": random_trees.for_a_decoder, "llama": random_trees.for_a_llama}
    trees = adapted.get(options.get("target"), tuple)(trees)
    try:
        eps = data.draw(st.sampled_from([0.1, 1e-3]))
        model, eps = random_programs.compiled(trees, eps, assume=assume, **options)
    except tfc.Error as error:
        if not random_programs.is_refusal(error):
            raise
        event(f"refused: {error.cause[-60:]}")
        reject()
    assert all(certificate.value <= eps for certificate in model.certificates.values())
    for _ in range(2):
        assert random_programs.worst_ratio(trees, model, data.draw(testing.examples(model))) <= 1


def gathers(data):
    return data.attend(data.x, data.x, 1, sympy.tanh) + data.mean(tfc.relu(data.x - data.mean(data.y)))[0]


def attends_linearly(data):
    return data.attend(data.x, data.x, data.y)


@pytest.mark.parametrize(
    ("program", "target"), [(gathers, "decoder"), *((attends_linearly, t) for t in ("encoder", "decoder", "llama"))]
)
def test_values_that_only_the_lowering_needs_are_planned_without_a_certificate(program, target):
    X, y = np.random.default_rng(0).uniform(-1, 1, (9, 2)), np.linspace(-1, 1, 9)
    model = tfc.compile(program, like=(X, y), eps=None, target=target)
    np.testing.assert_allclose(model(X, y, X[:3]), tfc.interpret(program, X, y, X[:3]), atol=1e-4)
