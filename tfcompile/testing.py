"""Hypothesis strategies for testing your own programs, and the error that a certificate bounds."""

from tfcompile.audit.distances import claim_errors
from tfcompile.audit.inputs import Example
from tfcompile.audit.strategies import assumptions, examples

__all__ = ["Example", "assumptions", "claim_errors", "examples"]
