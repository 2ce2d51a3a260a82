"""Sizes past which tfcompile refuses, so that a mistake ends in a message and not in a full memory."""

LAYERS = 2**21
KNOTS = 50_000  # in one sum of ReLUs
NODES = 20_000  # operations in a graph
DEPTH = 400  # operations on one path through a graph
PHASES = 2_000  # steps of a loop whose body reads the step number
UNROLLED = 256  # steps of a loop that is bounded step by step
PASSES = 8_000  # steps of all loops that are bounded one by one
SPECTRAL = 3 * 10**9  # operations in the transfers of one linear loop
DECAY = 4_096  # steps within which a linear loop with several states must be seen to converge
WEIGHTS = 2**28  # entries of all tensors together, zeros included
FORMULA = 5_000  # operations in one stored formula
ACTIVATIONS = 2**29  # numbers that one probe keeps
