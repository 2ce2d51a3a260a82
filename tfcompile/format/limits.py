"""Sizes past which tfcompile refuses, so that a mistake ends in a message and not in a full memory."""

from tfcompile.errors import InputError

FEATURES = 2_048
ROWS = 2**22  # of a context
CELLS = 2**25  # of a context or a table
TABLE_BYTES = 2**29
LAYERS = 2**21
WIDTH = 2**14  # channels of a model, coordinates of a value, and columns of a table
WEIGHTS = 2**28  # entries that all tensors together store; zeros count only where a model is made dense
KNOTS = 50_000  # in one sum of ReLUs
NODES = 20_000  # operations in a graph
DEPTH = 400  # operations on one path through a graph
TERMS = 1_024  # in one sum
CONSTANT = 2**20  # entries of a program's matrix
FOLDS = 256
EPISODES = 2**29  # numbers in all episodes of one evaluation, or one batch of training
NESTING = 8  # loops inside one another
PHASES = 2_000  # steps of a loop whose body reads the step number
UNROLLED = 256  # steps of a loop that is bounded step by step
PASSES = 8_000  # steps of all loops that are bounded one by one
SPECTRAL = 3 * 10**9  # operations in the transfers of one linear loop
DECAY = 4_096  # steps within which a linear loop with several states must be seen to converge
FORMULA = 5_000  # operations in one stored formula
EDGES = 2**21  # of the graph that `circuit()` gives
CARRIED = 2**16  # edges up to which an export carries that graph
ACTIVATIONS = 2**29  # numbers that one probe keeps


def stored(size: int, rows: int, entries: int) -> int:
    """What a block's tensor counts towards WEIGHTS. A row, of a head or a neuron, costs time even if it is empty."""
    return min(size, max(entries, 64 * rows))


def dense(count: int) -> None:
    within(
        WEIGHTS, count, "as dense tensors the model would have", "weights", "the fast engine and the audit need none"
    )


def within(limit: int, count: int, owner: str, unit: str, hint: str = "") -> None:
    if count > limit:
        shown = f"{count:,}" if count < 10**18 else "over 10^18"
        raise InputError(f"{owner} {shown} {unit}; the limit is {limit:,}", hint)
