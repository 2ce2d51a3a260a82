"""The kinds of attention, and how many layers of a model each takes for one layer of the circuit."""

STRIDES = {"relu": 1, "softmax": 2}  # softmax first spends a layer on the copies that its heads read


def model_time(time: int, attention: str) -> int:
    """The half-layers that a model has run when its circuit has run `time` of them."""
    return STRIDES[attention] * (time + time % 2) - time % 2
