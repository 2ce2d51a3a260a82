import gc
import importlib
import os
import pkgutil

import hypothesis
import threadpoolctl
import torch

import tfcompile

# Hypothesis draws on the constants of loaded modules, so its examples repeat only if the same ones are always loaded.
for _module in pkgutil.walk_packages(tfcompile.__path__, "tfcompile."):
    if _module.name != "tfcompile.__main__":
        importlib.import_module(_module.name)

torch.set_num_threads(1)  # the tensors are tiny, and the tests run in parallel
threadpoolctl.threadpool_limits(1)
os.environ["OMP_NUM_THREADS"] = "1"
_common = {"deadline": None, "database": None, "suppress_health_check": list(hypothesis.HealthCheck)}
hypothesis.settings.register_profile("quick", derandomize=True, max_examples=25, **_common)
hypothesis.settings.register_profile("long", max_examples=250, print_blob=True, **_common)
hypothesis.settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_runtest_setup():
    gc.freeze()  # what earlier tests imported or cached would slow every collection
