"""The fast engine for decoders. It computes a token's own channels only at the positions that are asked for.

That is right if tokens read nothing from one another but channels that depend on one row alone. The engine finds out
from the tensors whether they do, and else runs the dense pass.
"""
