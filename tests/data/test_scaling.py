"""The scaling against NumPy's mean and deviation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayes_sysid as bs
from bayes_sysid.data import scaling as scaling_module
from bayes_sysid.data.scaling import Scaling

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("size", [1e-150, 1.0, 1e150])
def test_scaling_matches_numpy_at_any_size(monkeypatch, size):
    monkeypatch.setattr(scaling_module, "CHUNK_ROWS", 7)
    z = np.random.default_rng(4).normal(5, 2, size=(40, 2))
    found = Scaling.of(
        [bs.Data(size * z[:25, 0], size * z[:25, 1]), bs.Data(size * z[25:, 0], size * z[25:, 1])]
    )
    assert_allclose([found.center / size, found.scale / size], [z.mean(axis=0), z.std(axis=0)], rtol=1e-12)
