"""Finding the initial state costs a right model next to nothing, however slow it is."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import signal

import bayes_sysid as bs

NOISE = 0.15


def slow_plant(poles):
    below = np.poly(poles)
    u = np.repeat(np.random.default_rng(0).normal(size=300), 30)
    y = signal.lfilter(np.r_[0 * below[1:], below.sum()], below, u)
    data = bs.Data(y + NOISE * np.random.default_rng(1).normal(size=len(u)), u)
    return bs.Model(*signal.tf2ss([below.sum()], below)), [data[s : s + 400] for s in range(1000, 9000, 400)]


@pytest.mark.parametrize("poles", [[0.99, 0.98, 0.95, 0.9, 0.8], [0.95, 0.9, 0.85, 0.8, 0.7], [0.999, 0.99]])
def test_slices_of_a_slow_plant_err_by_the_noise_alone(poles):
    model, slices = slow_plant(poles)

    def error(run):
        return np.sqrt(np.mean([(part.y - run(part))[model.initial_rows :] ** 2 for part in slices]))

    assert max(error(model.simulate), error(model.predict)) < 1.05 * NOISE
    assert error(lambda part: model.simulate(part, model.initial_state(part[:20]))) > 1.15 * NOISE
    assert sum(not bs.check_residuals(model, part).white for part in slices) <= 1

    part = slices[0]
    hidden = bs.Data(np.where(np.arange(400)[:, None] < model.initial_rows, part.y, 0.0), part.u)
    assert_array_equal(model.simulate(hidden), model.simulate(part))


def test_a_fast_or_first_order_model_keeps_its_twenty_rows():
    assert [slow_plant(poles)[0].initial_rows for poles in ([0.5], [1 - 1e-9], [0.9, 0.7, 0.2])] == [20] * 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayes_sysid.ConvergenceWarning")
def test_scores_and_bands_read_no_scored_output():
    slices = slow_plant([0.995, 0.98])[1]
    post = bs.fit(
        bs.StateSpace(2, "output"), bs.Data(*(np.vstack([getattr(s, k) for s in slices[:8]]) for k in "yu"))
    )
    rows, part = post.map().initial_rows, slices[-1]
    scores, due = bs.compare(post, part), 100 * (1 - NOISE / part.y[rows:].std())
    assert scores.start == rows > 50 and scores.simulation["map"] == pytest.approx(due, abs=8)

    short = part[:80]
    band, changed = bs.simulate(post, short), bs.Data(np.vstack([short.y[:40], 0 * short.y[40:]]), short.u)
    assert band.start == bs.compare(post, short).start == 40 and f"needs {rows} rows" in str(band)
    assert_array_equal(bs.simulate(post, changed).mean, band.mean)
