"""Each loss as a noise density."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

from bayes_sysid.core.losses import LOSSES

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("loss", ["quadratic", "norm", "l1", "huber"])
def test_noise_densities_match_quadrature(loss):
    axis = np.linspace(-25, 25, 1001)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1)
    density = np.exp(-LOSSES[loss].energy(grid) - LOSSES[loss].log_volume(2))
    moments = [
        integrate.trapezoid(integrate.trapezoid(density * axis**power, axis), axis) for power in (0, 2)
    ]
    assert_allclose(moments, [1, LOSSES[loss].variance(2)], rtol=2e-3)
