"""The excess of `mixed_noise` over the exact Bayes predictor, as n grows. Prints the table of docs/selection.md."""

import numpy as np
from scipy import special

import tfcompile as tfc
from tfcompile.compiler import gaussian
from tfcompile.programs.mixed_noise import mixed_noise

D, SIGMAS, EPISODES = 20, np.array([0.1, 0.25, 0.5, 1]), 2000


def bayes(X, y):
    """The posterior mean of w."""
    n, gram, moment = X.shape[1], X.mT @ X, X.mT @ y[..., None]
    fits, energies = [], []
    for sigma in SIGMAS:
        matrix = gram + D * sigma**2 * np.eye(D)
        fits.append(np.linalg.solve(matrix, moment)[..., 0])
        misfit = ((y**2).sum(axis=1) - (moment[..., 0] * fits[-1]).sum(axis=1)) / sigma**2
        energies.append((misfit + (n - D) * np.log(sigma**2) + np.linalg.slogdet(matrix)[1]) / 2)
    return (special.softmax(-np.array(energies), axis=0)[..., None] * fits).sum(axis=0)


def main():
    print("| n | layers | inside the assumptions | excess mean square error |\n|---|---|---|---|")
    for n in (40, 80, 160, 320, 640):
        model = tfc.compile(mixed_noise, assume=gaussian.for_program(mixed_noise, {}, {"d": D, "n": n}))
        random = np.random.default_rng(n)
        X, queries = random.standard_normal((EPISODES, n, D)), random.standard_normal((EPISODES, 8, D))
        w, noise = random.standard_normal((EPISODES, D, 1)) / np.sqrt(D), np.resize(SIGMAS, EPISODES)[:, None]
        y = (X @ w)[..., 0] + noise * random.standard_normal((EPISODES, n))
        # The excess risk is the mean square distance from the posterior mean.
        excess = ((model(X, y, queries).numpy() - (queries @ bayes(X, y)[..., None])[..., 0]) ** 2).mean(axis=1)
        inside, error = model.check(X, y, queries).holds.mean(), excess.std(ddof=1) / np.sqrt(EPISODES)
        print(f"| {n} | {model.layers:,} | {inside:.1%} | {excess.mean():.5f} ± {error:.5f} |", flush=True)


if __name__ == "__main__":
    main()
