"""The excess of `mixed_noise` over the exact Bayes predictor, as n grows. Prints the table of docs/selection.md."""

import numpy as np

import tfcompile as tfc
from tfcompile.compiler import gaussian
from tfcompile.experiments import baselines, tasks
from tfcompile.programs.mixed_noise import mixed_noise

EPISODES = 2000

if __name__ == "__main__":
    print("| n | layers | inside the assumptions | excess mean square error |\n|---|---|---|---|")
    for n in (40, 80, 160, 320, 640):
        model = tfc.compile(mixed_noise, assume=gaussian.for_program(mixed_noise, {}, {"n": n}))
        episodes = tasks.task("mixed_noise", n=n).episodes(EPISODES)
        # The excess risk is the mean square distance from the posterior mean.
        excess = (model(*episodes.inputs).numpy()[:, 0] - baselines.bayes(episodes, tasks.SIGMAS)) ** 2
        inside, error = model.check(*episodes.inputs).holds.mean(), excess.std(ddof=1) / np.sqrt(EPISODES)
        print(f"| {n} | {model.layers:,} | {inside:.1%} | {excess.mean():.5f} ± {error:.5f} |", flush=True)
