import numpy as np
import pytest

import tfcompile as tfc
from tfcompile.kernel.weights.overflow import check_finite


def product(data):
    return data.x @ data.mean(data.y * data.x)


def compiled(size, **options):
    assume = tfc.Assumptions(d=2, n=4, x_norm=size, y_abs=size, spectrum=(0, size**2))
    return tfc.compile(product, assume=assume, eps=size**3, **options)


@pytest.mark.parametrize("target", ["encoder", "decoder"])
def test_data_that_may_overflow_is_refused_with_a_remedy(target):
    with pytest.raises(tfc.CertificationError, match=r"(?s)may overflow float32.*rescale the data or use float64"):
        compiled(1e4, dtype="float32", target=target)
    assert compiled(1e4, target=target).certificate is not None


def test_channels_whose_products_overflow_on_some_prefix_are_refused():
    weights = compiled(1.0, target="decoder").weights()
    check_finite(weights, 1e90)
    with pytest.raises(tfc.CertificationError, match="may overflow float64, on a prefix outside the assumptions"):
        check_finite(weights, float(np.finfo(float).max) ** (1 / 3))
