"""What the claim `selection` bounds, in plain NumPy."""

import numpy as np


def distance_to_blend(value, candidates, losses, margin):
    """From a number to the nearest convex blend of the candidates whose loss is within the margin of the least."""
    allowed = np.asarray(candidates)[np.asarray(losses) <= np.min(losses) + margin]
    return max(allowed.min() - value, value - allowed.max(), 0.0)


def admissible(weights, losses, margin):
    """The weights without those that the margin forbids, adding up to 1."""
    kept = np.where(np.asarray(losses) <= np.min(losses) + margin, np.maximum(weights, 0), 0)
    return kept / kept.sum()
