"""A model costs only its non-zero weights, until someone asks for a dense one."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn.utils import prune

import tfcompile as tfc
from support import models
from tfcompile.format import limits
from tfcompile.model.unmade import unmade


def made(model):
    return [index for index, block in enumerate(model.blocks) if not unmade(block)]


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


def test_threads_get_the_same_parameter(model):
    with ThreadPoolExecutor(4) as pool:
        for block in (copy.deepcopy(model.blocks[0]) for _ in range(30)):
            assert all(weight is block.v for weight in pool.map(getattr, [block] * 4, "vvvv"))


def test_a_part_that_is_added_counts_at_once(model):
    block = model.blocks[1]
    block.register_buffer("w1", torch.ones(1, model.width, dtype=torch.float64))
    block.register_buffer("w2", torch.ones(model.width, 1, dtype=torch.float64))
    assert model.certificate is None


def test_derivatives_in_the_weights_in_every_mode(model):
    inputs, readout = models.inside(model), model.readout.detach()

    def predictions(weight):
        return torch.func.functional_call(model, {"readout": weight}, tuple(inputs))

    expected = model(*inputs)
    torch.testing.assert_close(torch.func.jvp(predictions, (readout,), (readout,))[1], expected)
    torch.testing.assert_close(torch.vmap(predictions)(torch.stack([readout, 2 * readout]))[1], 2 * expected)
    prune.identity(model.blocks[0], "v").v_mask.requires_grad_()
    assert torch.autograd.grad(model(*inputs).sum(), model.blocks[0].v_mask)[0].any()
