"""Edits of a checkpoint's tensors and metadata. Most also give the place that the audit should name."""

import copy
import re
from dataclasses import replace

import numpy as np

from support import models
from tfcompile.format.checkpoint import Checkpoint
from tfcompile.format.weights import from_named


def pick(random, items):
    return items[random.integers(len(items))]


def with_tensors(checkpoint, change):
    tensors = {name: tensor.copy() for name, tensor in checkpoint.weights.named().items()}
    place = change(tensors)
    return Checkpoint(from_named(tensors), checkpoint.metadata), place


def floats(tensors):
    return [name for name, tensor in tensors.items() if tensor.dtype.kind == "f"]


def owner(name):
    return re.escape(name.rpartition(".")[0] or name)


def change_a_weight(checkpoint, random):
    def change(tensors):
        name = pick(random, floats(tensors))
        tensors[name].flat[pick(random, np.flatnonzero(tensors[name]))] *= pick(random, [0, -1, 1.5, 1.001, 1 + 1e-12])
        return owner(name)

    return with_tensors(checkpoint, change)


def fill_a_zero(checkpoint, random):
    def change(tensors):
        tensor = tensors[name := pick(random, floats(tensors))]
        axis = -2 if name.endswith((".o", ".w2")) else -1
        live = tensor.any(axis=axis, keepdims=True) if name.startswith("blocks") else True
        tensor.flat[pick(random, np.flatnonzero((tensor == 0) & live))] = pick(random, [1, -0.01, 1e-9])
        return owner(name)

    return with_tensors(checkpoint, change)


def change_the_schedule(checkpoint, random):
    def change(tensors):
        schedule = tensors["schedule"]
        place = random.integers(len(schedule) - 1)
        edited = [np.delete(schedule, place), np.insert(schedule, place, schedule[place]), np.roll(schedule, 1)]
        tensors["schedule"] = pick(random, edited)
        return "schedule"

    return with_tensors(checkpoint, change)


def change_a_role(checkpoint, random):
    def change(tensors):
        place = random.integers(len(tensors["roles"]))
        tensors["roles"][place] = 1 - tensors["roles"][place]
        return f"roles: token {place}"

    return with_tensors(checkpoint, change)


def move_a_knot(checkpoint, random):
    def change(tensors):
        name = pick(random, [name for name in tensors if name.endswith(".w1")])
        tensors[name][random.integers(len(tensors[name])), checkpoint.metadata.channels.index("1")] += pick(
            random, [0.1, -1e-6]
        )
        return owner(name) + ".*neuron"

    return with_tensors(checkpoint, change)


def add_huge_heads_that_cancel(checkpoint, random):
    def change(tensors):
        block = pick(random, [name[:-2] for name in tensors if name.endswith(".q")])
        for part in "qkvo":
            head = tensors[f"{block}.{part}"][:1]
            pair = [head * 2.0**40, head * -(2.0**40)] if part == "o" else [head, head]
            tensors[f"{block}.{part}"] = np.concatenate([tensors[f"{block}.{part}"], *pair])
        return re.escape(block) + ".*head"

    return with_tensors(checkpoint, change)


def with_metadata(checkpoint, **changes):
    return replace(checkpoint, metadata=replace(checkpoint.metadata, **changes))


def lower_a_constant(checkpoint, random):
    evidence, kind = checkpoint.metadata.certificate, pick(random, ["steps", "steps", "symbols", "claims"])
    items = list(getattr(evidence, kind))
    place = pick(random, [i for i, item in enumerate(items) if item.value > 0])
    items[place] = replace(items[place], value=items[place].value * pick(random, [0, 0.5, 0.999999]))
    return with_metadata(
        checkpoint, certificate=replace(evidence, **{kind: tuple(items)})
    ), rf"certificate\.{kind}\[{place}\]"


def widen_an_assumption(checkpoint, random):
    assumed, factor = checkpoint.metadata.assumptions, pick(random, [1.001, 1.5, 20])
    widened = [
        {"x_norm": assumed.x_norm * factor},
        {"y_abs": assumed.y_abs * factor},
        {"spectrum": (assumed.spectrum[0], assumed.spectrum[1] * factor)},
    ]
    widened += [{"w_norm": assumed.w_norm * factor}] * bool(checkpoint.metadata.certificate.minimizers)
    return with_metadata(
        checkpoint, assumptions=replace(assumed, **pick(random, widened))
    ), r"certificate\.symbols|cannot show that|may stretch distances|exceeds"


def swap_the_certificate(checkpoint, random):
    other = models.small(pick(random, ["ridge", "lasso", "logistic"]), eps=pick(random, [1e-3, 1e-4])).metadata
    whole = random.random() < 0.5 and len(other.channels) == checkpoint.weights.width
    edited = replace(checkpoint, metadata=other) if whole else with_metadata(checkpoint, certificate=other.certificate)
    return edited, "certificate|schedule|blocks|readout"


def leaves(tree, path=()):
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            if key not in ("label", "source", "sources", "names", "ramps", "plan", "holdings", "views"):
                yield from leaves(tree[key], (*path, key))
    else:
        yield path, tree


def of_leaves(whole):
    """Each path of a stored graph or circuit, with a copy that differs there."""
    for path, value in leaves(whole):
        tree = part = copy.deepcopy(whole)
        for key in path[:-1]:
            part = part[key]
        part[path[-1]] = (
            (not value) if isinstance(value, bool) else value + 1 if isinstance(value, int | float) else "7/3"
        )
        yield path, tree
