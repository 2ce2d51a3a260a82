from typing import Any

import sympy

import tfcompile as tfc


def two_layer_network(
    data: tfc.Data, hidden: int = 2, eta: float = 0.1, steps: int = 2, box: float = 1.0, seed: int = 0
) -> Any:
    """Projected descent on the square loss of Σ u_k·tanh(⟨v_k, x⟩), from seeded weights, each kept within ±box."""
    # Zero is a saddle point.
    first = tfc.seeded((hidden, len(data.x) + 1), seed, 1 / len(data.x) ** 0.5).clip(-box, box)

    def network(u: tfc.Value, vs: Any) -> tuple[tfc.Value, tfc.Value]:
        scores = tfc.concat([data.x @ v for v in vs])
        return scores, tfc.apply(sympy.tanh, scores) @ u

    def step(t: int, u: tfc.Value, *vs: tfc.Value) -> Any:
        scores, prediction = network(u, vs)
        residual, slopes = prediction - data.y, tfc.apply(lambda s: 1 - sympy.tanh(s) ** 2, scores)
        pulls = residual * slopes
        moved = [v - eta * u[k] * data.mean(pulls[k] * data.x) for k, v in enumerate(vs)]
        u = u - eta * data.mean(residual * tfc.apply(sympy.tanh, scores))
        return tuple(tfc.clip(part, -box, box) for part in (u, *moved))

    u, *vs = tfc.repeat(steps, step, first[:, 0], *first[:, 1:])
    return network(u, vs)[1]
