"""Compiles many random programs, and holds each against its direct reading: long_run.py COUNT [SEED]."""

import collections
import re
import signal
import sys
import traceback
from pathlib import Path

import hypothesis
import torch
from hypothesis import strategies as st

import tfcompile as tfc
from tfcompile import testing
from tfcompile.audit import strategies
from tfcompile.audit.inputs import Domain, Example

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import random_programs, random_trees

SECONDS = 5  # after which a program is skipped


class Stop(BaseException):
    pass


def stop(*_):
    raise Stop


def outcome(trees, data, worst):
    options = {
        "assume": data.draw(testing.assumptions(max_k=2)),
        "dtype": data.draw(st.sampled_from(["float64", "float64", "float32"])),
        "functions": data.draw(st.sampled_from(["mlp", "mlp", "heads"])),
        "optimize": data.draw(st.booleans()),
    }
    eps, recipes = data.draw(st.sampled_from([0.1, 0.1, 1e-3])), [data.draw(strategies.recipes()) for _ in range(4)]
    signal.setitimer(signal.ITIMER_REAL, SECONDS, 1)  # again each second, in case a finalizer swallows it
    try:
        model, _ = random_programs.compiled(trees, eps, **options)
        batch = Domain(model.metadata).build(recipes)
        inside = [Example(*(part[i] for part in batch)) for i, holds in enumerate(model.check(*batch).holds) if holds]
        worst += [random_programs.worst_ratio(trees, model, example) for example in inside[:2]]
        return "within its bound" if inside else "compiled, but no data was found"
    except Stop:
        return f"skipped after {SECONDS} s"
    except Exception as error:
        if isinstance(error, tfc.Error) and random_programs.is_refusal(error):
            return "refused: " + re.sub(r"[\d.e+,-]{2,}|\d|inf", "#", error.cause)[-50:]
        print(trees, options, eps, traceback.format_exc(limit=-3), sep="\n", flush=True)
        return "FAILED"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def main(count, seed=0):
    torch.set_num_threads(1)
    signal.signal(signal.SIGALRM, stop)
    outcomes, worst = collections.Counter(), [0.0]

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(st.sampled_from([2] * 7 + [3]).flatmap(random_trees.programs), st.data())
    def run(trees, data):
        outcomes[outcome(trees, data, worst)] += 1
        if outcomes.total() % 500 == 0:
            print(f"{outcomes.total()} programs, {outcomes['FAILED']} failed", flush=True)

    run()
    for name, times in outcomes.most_common():
        print(f"{times:6} {name}")
    print(f"the largest error was {max(worst):.4f} of its bound")
    return int(outcomes["FAILED"] > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
