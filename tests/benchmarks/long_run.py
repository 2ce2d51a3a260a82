"""Compiles many random programs, and holds each against a reference that shares no code with the package.

Most are fits, judged by what their certificates say; the rest are trees of every operation.
"""

import argparse
import collections
import contextlib
import gc
import re
import signal
import sys
import time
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
from support import random_fits, random_programs, random_trees, verdicts


class Stop(BaseException):
    pass


def stop(_, frame):
    """Only inside a judge, since the timer may also fire between a program's end and its own."""
    if any(each.f_code.co_name in ("judge", "judge_trees") for each, _ in traceback.walk_stack(frame)):
        raise Stop


class Tally:
    def __init__(self, seconds):
        self.seconds, self.worst = seconds, 0.0
        self.outcomes, self.claims, self.kinds, self.faults, self.totals = (collections.Counter() for _ in range(5))

    @contextlib.contextmanager
    def program(self, description):
        """Gives a verdict to fill in. The limit is on processor time, so a busy machine skips no more programs."""
        verdict = verdicts.Verdict()
        signal.setitimer(signal.ITIMER_PROF, self.seconds, 0.5)  # again and again, in case a finalizer swallows it
        try:
            yield verdict
        except Stop:
            verdict.outcome = f"stopped after {self.seconds:g} s"
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        self.add(verdict, description)

    def add(self, verdict, description):
        for (kind, what), details in verdict.failures.items():
            print(f"FAILED, kind {kind}: {what}", details, description, sep="\n  ", flush=True)
        self.outcomes["FAILED" if verdict.failures else re.sub(r"-?\d[\d.,/e+-]*|inf", "#", verdict.outcome)[:90]] += 1
        self.kinds.update({kind for kind, _ in verdict.failures})
        self.faults.update(verdict.failures.keys())
        self.claims.update([verdict.claim] if verdict.judged else [])
        self.totals.update(judged=verdict.judged, unjudged=verdict.unjudged)
        self.worst = max(self.worst, verdict.ratio)
        if self.outcomes.total() % 250 == 0:
            print(f"{self.outcomes.total()} programs, {self.outcomes['FAILED']} failed", flush=True)
            gc.collect()
            gc.freeze()  # what the caches keep would slow every collection

    def report(self):
        for name, times in self.outcomes.most_common():
            print(f"{times:6} {name}")
        for kind, times in sorted(self.kinds.items()):
            print(f"{times:6} failed with kind {kind}")
            for (_, what), count in sorted(item for item in self.faults.items() if item[0][0] == kind):
                print(f"{count:12} {what}")
        claims = ", ".join(f"{times} {claim}" for claim, times in self.claims.most_common())
        print(f"{self.claims.total()} of {self.outcomes.total()} programs were judged on some data: {claims}")
        print(
            f"{self.totals['judged']} data sets were judged; the reference proved nothing on {self.totals['unjudged']}"
        )
        print(f"the largest error was {self.worst:.6g} of its bound; {time.process_time():.0f} s of processor time")


def judge_trees(trees, options, eps, recipes, verdict):
    try:
        model, _ = random_programs.compiled(trees, eps, **options)
        batch, verdict.claim = Domain(model.metadata).build(recipes), model.certificate.claim
        inside = [Example(*(part[i] for part in batch)) for i, holds in enumerate(model.check(*batch).holds) if holds]
        for example in inside[:2]:
            verdict.ratio = max(verdict.ratio, random_programs.worst_ratio(trees, model, example))
            verdict.outcome, verdict.judged = "within its bound", verdict.judged + 1
    except Exception as error:
        if isinstance(error, tfc.Error) and random_programs.is_refusal(error):
            verdict.outcome = f"refused: {error.cause}"
        else:
            verdict.fail(verdicts.OTHER, f"a tree raises {type(error).__name__}", traceback.format_exc(limit=-3))


def run_trees(count, seed, tally):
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
        options = {
            "assume": data.draw(testing.assumptions(max_k=2)),
            "dtype": data.draw(st.sampled_from(["float64", "float64", "float32"])),
            "functions": data.draw(st.sampled_from(["mlp", "mlp", "heads"])),
            "optimize": data.draw(st.booleans()),
        }
        eps = data.draw(st.sampled_from([0.1, 0.1, 1e-3]))
        recipes = [data.draw(strategies.recipes()) for _ in range(4)]
        with tally.program((trees, options, eps)) as verdict:
            judge_trees(trees, options, eps, recipes, verdict)

    run()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    parser.add_argument("--trees", type=float, default=0.1, help="their share of the programs")
    parser.add_argument("--first", type=int, default=0, help="the number of the first fit, to repeat a failure")
    parser.add_argument("--seconds", type=float, default=2, help="of processor time, after which a program is stopped")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    signal.signal(signal.SIGPROF, stop)
    print(f"testing {Path(tfc.__file__).parent}")
    verdicts.judge(random_fits.draw((0, 1)))  # so that no limit interrupts an import
    gc.freeze()
    tally, trees = Tally(arguments.seconds), round(arguments.count * arguments.trees)
    for number in range(arguments.first, arguments.first + arguments.count - trees):
        case = random_fits.draw((arguments.seed, number))
        with tally.program(f"fit {number} of seed {arguments.seed}: {case.fit}, {case.options}") as verdict:
            verdicts.judge(case, verdict)
    if trees:
        run_trees(trees, arguments.seed, tally)
    tally.report()
    return int(tally.outcomes["FAILED"] > 0)


if __name__ == "__main__":
    sys.exit(main())
