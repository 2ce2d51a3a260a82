import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch

import tfcompile as tfc
from support import models
from tfcompile.experiments import evaluation, tasks, training
from tfcompile.experiments.architecture import Architecture, random_model

CPU, TASK = torch.device("cpu"), tasks.task("mixed_noise", 2, 6)
TINY = "train --d 2 --n 6 --layers 2 --width 8 --heads 2 --batch 8 --device cpu"
QUIET = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def start(options, *launcher):
    module = ["-m", "--", "tfcompile"] if launcher else ["-m", "tfcompile"]
    return subprocess.Popen([sys.executable, *launcher, *module, *f"{TINY} {options}".split()], env=QUIET)


def losses(path):
    return np.loadtxt(f"{path}.log.csv", delimiter=",", skiprows=1)[:, 1]


def in_this_process(path, steps, dtype="float32"):
    regime = replace(training.SETTINGS["small"].regime, steps=steps, batch=8)
    return training.train(random_model(Architecture(2, 8, 2, False, dtype), 2, 6, 0), TASK, regime, path, CPU)


@pytest.mark.parametrize("layer_norm", [False, True])
def test_a_trained_model_learns_saves_and_loads(layer_norm, tmp_path):
    model = random_model(Architecture(2, 16, 2, layer_norm), 2, 6, 0)
    trained = training.train(model, TASK, training.Regime(300, 64, 1e-2, True), tmp_path / "m", CPU)
    loaded, inputs = tfc.load(tmp_path / "m"), [part[0] for part in TASK.episodes(1).inputs]
    before, after = (s.value for s in evaluation.evaluate(TASK, {"before": model, "after": loaded}, [], 1000))
    assert after < 0.8 * before and loaded.certificate is None and torch.equal(loaded(*inputs), trained(*inputs))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "m.log.csv"] and len(losses(tmp_path / "m")) == 300
    if layer_norm:
        with pytest.raises(KeyError):
            models.forward_from_file(tmp_path / "m", *inputs[:2], inputs[2][0])
    else:
        plain = models.forward_from_file(tmp_path / "m", *inputs[:2], inputs[2][0])
        assert plain == pytest.approx(loaded(*inputs).numpy(), abs=1e-4)


def test_training_from_compiled_weights_starts_at_their_loss_and_drops_the_certificate(tmp_path):
    compiled = models.small("ridge", replace(models.SMALL, d=2, n=6, x_norm=5, spectrum=(0, 4)), steps=3)
    untied = compiled.untie()
    assert len(untied.blocks) == 4 and tfc.verify(untied) and untied.certificate.value == compiled.certificate.value
    trained = training.train(untied, TASK, training.Regime(2, 16, 1e-4, False), tmp_path / "m", CPU)
    first = TASK.episodes(16, (0, 0, 1))
    assert losses(tmp_path / "m")[0] == pytest.approx(
        np.mean((compiled(*first.inputs).numpy()[:, 0] - first.target) ** 2)
    )
    assert trained.certificate is None and untied.certificate is not None


def test_two_processes_give_the_losses_of_one(tmp_path):
    launcher = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    both = start(f"--steps 20 --dtype float64 -o {tmp_path / 'two'}", *launcher.split(), "--local-addr", "127.0.0.1")
    one = in_this_process(tmp_path / "one", 20, "float64")
    assert both.wait(300) == 0
    np.testing.assert_allclose(losses(tmp_path / "two"), losses(tmp_path / "one"), rtol=1e-9)
    torch.testing.assert_close(tfc.load(tmp_path / "two").state_dict(), one.state_dict())


def test_a_killed_run_ends_with_the_weights_of_one_that_was_not(tmp_path):
    killed = start(f"--steps 400 --save-every 7 -o {tmp_path / 'killed'}")
    while killed.poll() is None and not (
        (tmp_path / "killed.log.csv").exists() and (tmp_path / "killed.log.csv").stat().st_size > 200
    ):
        time.sleep(0.01)
    killed.kill()
    assert killed.wait() == -signal.SIGKILL and not (tmp_path / "killed").exists()
    with pytest.raises(tfc.InputError, match="a run with another number of steps"):
        in_this_process(tmp_path / "killed", 401)
    for name in ("killed", "whole"):
        in_this_process(tmp_path / name, 400)
    for ending in ("", ".log.csv"):
        assert (tmp_path / f"killed{ending}").read_bytes() == (tmp_path / f"whole{ending}").read_bytes()


def test_a_run_that_diverges_stops_and_keeps_the_old_output(tmp_path):
    (tmp_path / "m").write_bytes(b"old")
    model = random_model(Architecture(6, 8, 2, False), 2, 6, 0)
    with pytest.raises(tfc.InputError, match="diverged"):
        training.train(model, TASK, training.Regime(500, 8, 1, False), tmp_path / "m", CPU)
    assert (tmp_path / "m").read_bytes() == b"old" and len(losses(tmp_path / "m")) < 100
    assert not (tmp_path / "m.state").exists()


@pytest.mark.parametrize("content", [b"half", b"junk"])
def test_a_damaged_state_is_named_and_kept(tmp_path, content):
    (tmp_path / "m.state").write_bytes(content)
    with pytest.raises(tfc.InputError, match="is damaged"):
        in_this_process(tmp_path / "m", 2)
    assert (tmp_path / "m.state").read_bytes() == content
