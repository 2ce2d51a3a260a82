"""Hypothesis strategies; `tfcompile.testing` is their public home."""

from hypothesis import strategies as st

from tfcompile.audit import inputs
from tfcompile.audit.inputs import Example, Recipe, domains
from tfcompile.format.assumptions import Assumptions
from tfcompile.model.transformer import Transformer


def recipes() -> st.SearchStrategy[Recipe]:
    size = st.sampled_from([1.0, 0.0]) | st.floats(0, 1, allow_subnormal=False)
    kinds = (inputs.SPECTRA, inputs.ROWS, inputs.LABELS, inputs.DIRECTIONS)
    return st.builds(Recipe, st.integers(0, 2**32), *map(st.sampled_from, kinds), size, size)


def examples(model: Transformer) -> st.SearchStrategy[Example]:
    """Triples (X, y, X_query) on which `model.check` holds: extreme spectra, and rows and labels at their limits."""
    batches = st.builds(
        lambda domain, recipe: domain.build([recipe]), st.sampled_from(domains(model.metadata)), recipes()
    )
    batches = batches.filter(lambda batch: bool(model.check(*batch)))
    return batches.map(lambda batch: Example(*(part[0] for part in batch)))


@st.composite
def assumptions(draw: st.DrawFn, max_d: int = 4, max_n: int = 8, max_k: int = 1) -> Assumptions:
    """Small assumptions that some data meets, with d = 1 and n < d among them."""
    d, n = draw(st.integers(1, max_d)), draw(st.integers(1, max_n))
    x_norm = draw(st.sampled_from([1.0, 0.25, 2.5]))
    high = x_norm**2 * draw(st.sampled_from([1.0, 0.5, 1 / d]))
    low = x_norm**2 / d * draw(st.sampled_from([0.0, 0.01, 0.25])) * (n > d + 1)
    y_abs, w_norm = draw(st.sampled_from([1.0, 3.0])), draw(st.sampled_from([None, 1.0, 2.0]))
    return Assumptions(d, n, x_norm, y_abs, (low, high), w_norm, draw(st.integers(1, max_k)))
