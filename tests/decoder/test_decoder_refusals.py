import numpy as np
import pytest

import tfcompile as tfc
from support import models


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *((name, "depends on other rows") for name in ("gd_plus_plus", "kernel_descent", "two_layer_network")),
        *((name, "data.split") for name in ("ridge_holdout", "link_selection")),
        ("newton", "at each row, the result of a loop"),
        ("bayes_mixture", "data.n"),
        ("conjugate_gradient", "tfc.checked"),
    ],
)
def test_a_program_that_no_decoder_runs_is_refused_at_its_line(name, reason):
    with pytest.raises(tfc.Error, match=reason) as refusal:
        models.decoder(name)
    assert f"{name}.py" in str(refusal.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "decoder", "attention": "softmax"}, "ReLU"),
        ({"target": "decodr"}, "decoder"),
        ({"min_rows": 3}, "for a decoder"),
        ({"target": "decoder", "min_rows": 0}, "min_rows"),
        ({"target": "decoder", "min_rows": 9}, "min_rows is 9"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(tfc.InputError, match=message):
        tfc.compile(models.shipped("ridge"), assume=models.SMALL, **options)


def test_bad_sizes_are_named():
    model = models.decoder("ridge")
    X, y, queries = models.sequence(model)
    for data, message in [((np.vstack([X, X]), np.r_[y, y], queries), "8.*16|16.*8"), ((X[:0], y[:0], queries), "0")]:
        with pytest.raises(tfc.InputError, match=message):
            model(*data)
    with pytest.raises(tfc.InputError, match="3 queries for 8 rows"):
        model.prefixes(X, y, queries[:3])
    with pytest.raises(tfc.InputError, match="no prefixes"):
        models.small("ridge").prefixes(X, y, queries)
