"""Decoders and Llamas of the second release, which every later one must load, run and audit. Never write them again.

expected.json holds data inside each one's assumptions. Its outputs at the last token are by docs/checkpoint.md in plain
NumPy for a decoder, and by transformers for a Llama.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import tfcompile as tfc
from support import stored_kinds
from tfcompile.format.records import tag_of

FOLDER = Path(__file__).with_name("version_2")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_it_loads_runs_and_passes_the_audit(name):
    model, expected = tfc.load(FOLDER / name), EXPECTED[name]
    data = [expected[key] for key in ("X", "y", "X_query")]
    outputs = np.concatenate([part.reshape(-1) for part in model.run(*data).values()])
    np.testing.assert_allclose(outputs, expected["outputs"], atol=1e-5 if "llama" in name else 1e-9)
    assert model.check(*data) and model.certificate.stored.value == expected["bound"] and model.circuit()
    assert tfc.verify(FOLDER / name).evidence.claims[0].value <= expected["bound"]


def test_every_new_tag_is_in_some_file():
    stored = json.dumps([[(m := tfc.load(FOLDER / name).metadata).graph, m.circuit] for name in EXPECTED])
    assert [kind for kind in stored_kinds.SINCE_VERSION_2 if f'"kind": "{tag_of(kind)}"' not in stored] == []
