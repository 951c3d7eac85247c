import numpy as np
import pytest
from numpy.testing import assert_allclose
from plants import TWO_BY_TWO, lag_record, record_of, with_holes
from scipy import signal

import bayes_sysid as bs
from bayes_sysid.data.spectrum import _cross_spectra

pytestmark = pytest.mark.quick


def test_a_white_input_gives_scipys_own_estimates():
    record = lag_record(2000, noise=0.3)
    y, u = (values[:, 0] - values.mean() for values in (record.y, record.u))
    found, options = (
        bs.spectrum(bs.Data(y, u, 0.1), segment=100),
        {"fs": 10, "nperseg": 100, "detrend": False},
    )
    cycles, power = signal.welch(u, **options)
    assert_allclose(found.frequencies, 2 * np.pi * cycles[1:])
    assert_allclose(found.input_power[:, 0], power[1:])
    assert_allclose(found.response[:, 0, 0], (signal.csd(u, y, **options)[1] / power)[1:])
    assert_allclose(found.coherence[:, 0], signal.coherence(u, y, **options)[1][1:])
    assert found.excited.all() and found.segments == 39 and found.to_frame().shape == (50, 3)


@pytest.mark.parametrize("missing", [0, 0.3])
def test_correlated_inputs_are_told_apart_in_several_records(missing):
    u = np.random.default_rng(0).normal(size=(30000, 2)) @ [[1, 0.8], [0, 0.6]]
    data = with_holes(bs.Data(signal.dlsim(TWO_BY_TWO.to_scipy(), u)[1] + 5, u), missing)
    found = bs.spectrum([data[:20000], data[20000:]], segment=128)
    true = TWO_BY_TWO.frequency_response(found.frequencies)
    assert np.linalg.norm(found.response - true) < (0.12 if missing else 0.02) * np.linalg.norm(true)
    assert (found.coherence.min() > 0.97) == (not missing)


def test_a_single_early_step_shows_the_plant_and_a_slow_input_leaves_silence():
    u, plant = 1.0 * (np.arange(800) >= 10), bs.Model(0.8, 0.5, 1, 0)
    found = bs.spectrum(bs.Data(signal.lfilter([0, 0.5], [1, -0.8], u), u))
    assert_allclose(found.response[2:], plant.frequency_response(found.frequencies[2:]), rtol=0.1)

    slow = signal.sosfilt(signal.butter(8, 0.3 / np.pi, output="sos"), record_of(TWO_BY_TWO, 3000).u[:, 0])
    found = bs.spectrum(bs.Data(np.roll(slow, 1), slow))
    assert found.excited[found.frequencies < 0.3].all() and not found.excited[found.frequencies > 0.7].any()


@pytest.mark.parametrize("segment", [64, 37])
def test_the_cross_spectra_are_scipys(segment):
    z = np.random.default_rng(0).normal(size=(500, 3))
    cycles, matrices, count = _cross_spectra([z], segment)
    frequencies, expected = signal.csd(z[:, None], z[:, :, None], nperseg=segment, detrend=False, axis=0)
    assert_allclose(cycles, frequencies[1:])
    assert_allclose(matrices, expected[1:], atol=1e-12)
    assert count == {64: 14, 37: 25}[segment]
