"""A model costs only its non-zero weights, until someone asks for a dense one."""

import copy
import pickle

import pytest
import torch

import tfcompile as tfc
from support import models
from tfcompile.format import limits


def made(model):
    return [index for index, block in enumerate(model.blocks) if not block.unmade]


@pytest.fixture
def model():
    return tfc.compile(models.shipped("lasso"), {"steps": 3}, assume=models.SMALL)


def test_ordinary_use_makes_no_block_dense(model, tmp_path):
    inputs = models.inside(model)
    model.to("cpu").eval().save(tmp_path / "model")
    for each in (model, tfc.load(tmp_path / "model"), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(each(*inputs), model(*inputs))
        assert each.error_bound(*inputs).max() == model.certificate.value and each.heads == 2
        tfc.verify(each), tfc.compare(each, *inputs[:2], inputs[2][0]), each.weights().norm()
        assert not made(each)


def test_a_weight_is_a_parameter_and_an_edit_counts(model):
    inputs, engine = models.inside(model), model.engine()
    before, q = model(*inputs), model.blocks[0].q
    assert isinstance(q, torch.nn.Parameter) and q is model.blocks[0].q and made(model) == [0]
    assert model.certificate is not None and model.engine() is engine
    q.data[tuple((q == 0).nonzero()[0])] = 0.5
    assert model.certificate is None and not torch.equal(model(*inputs), before)


def test_editing_a_copy_of_the_weights_changes_nothing(model):
    for tensor in model.weights().named().values():
        tensor[...] = 0
    assert model.certificate is not None and model.weights().norm() > 0


def test_sparse_blocks_follow_the_type_and_shared_memory(model):
    assert model.float().blocks[1].q.dtype == torch.float32 and made(model) == [1]
    assert all(weight.is_shared() for weight in model.share_memory().parameters())


def test_the_limit_counts_zeros_only_where_they_are_made(model, tmp_path, monkeypatch):
    assume = tfc.Assumptions(100, 4, 1, 1)
    monkeypatch.setattr(limits, "WEIGHTS", 200_000)
    tfc.compile(models.shipped("ridge"), {"steps": 3}, assume=assume).save(tmp_path / "model")
    wide, inputs = tfc.load(tmp_path / "model"), (torch.eye(4, 100), torch.ones(4), torch.eye(2, 100))
    assert wide(*inputs).min() > 0
    with pytest.raises(tfc.InputError, match="as dense tensors the model would have"):
        wide(*inputs, engine="dense")
