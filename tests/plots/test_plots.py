import io
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from helpers import ROOT, altered
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from plants import armax_record

import bayes_sysid as bs
from bayes_sysid.certification import DataBounds, PredictorBounds, mixing_gap

HOSTILE = r"cost $\nosuch^$"  # raises when drawn as mathtext
LINEAR_ONLY = ("bode", "step", "impulse", "poles_zeros")
CERTIFICATE = bs.Certificate(
    method="sequential",
    estimate="map",
    quantity=HOSTILE,
    confidence=0.95,
    bound=3.0,
    empirical=1.0,
    kl=1.0,
    trivial=5.0,
    trivial_reason="the clip",
    rows=100,
    terms={"empirical": 1.0, HOSTILE: 2.0},
    checked=(),
    assumed=(),
)


def render(axes):
    figure = np.ravel(axes)[0].figure
    figure.savefig(io.BytesIO(), format="svg")
    return " ".join(text.get_text() for text in figure.findobj(matplotlib.text.Text))


def curve(ax, name):
    return next(line for line in ax.lines if line.get_label() == name).get_data()


@pytest.fixture(scope="module")
def named(mimo_posterior):
    old = mimo_posterior.records[0]
    record = bs.Data(
        old.y, old.u, 0.1, output_names=[HOSTILE, "level"], output_units=["$_$", "m"], time_unit="s"
    )
    return altered(mimo_posterior, problem=replace(mimo_posterior._sample.problem, records=(record,)))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("data", (4, 1)),
        ("prediction", (2, 1)),
        ("bode", (4, 2)),
        ("step", (2, 2)),
        ("impulse", (2, 2)),
        ("residuals", (2, 3)),
    ],
)
def test_several_channels_get_a_grid_and_names_stay_text(named, name, shape):
    before, figure = dict(dict.items(matplotlib.rcParams)), Figure()
    axes = getattr(bs.plots, name)(named, ax=figure.add_subplot())
    assert axes.shape == shape and len(figure.axes) == axes.size
    assert HOSTILE in render(axes)
    assert dict(dict.items(matplotlib.rcParams)) == before


def test_a_bode_plot_leaves_an_absent_path_empty(named, monkeypatch):
    response = bs.Model.frequency_response
    monkeypatch.setattr(bs.Model, "frequency_response", lambda *given: response(*given) * [[1, 0], [1, 1]])
    axes = bs.plots.bode(named, ax=Figure())
    assert [bool(ax.lines) for ax in axes[:, 1]] == [False, False, True, True]
    assert "no path" in render(axes)


def test_the_curves_are_the_models_own(named):
    model = named.map()
    axes = bs.plots.bode(named, ax=Figure())
    omega, gain = curve(axes[2, 0], "MAP")
    response = model.to_control()(np.exp(0.1j * omega))[1, 0]
    assert_allclose(10 ** (gain / 20) * np.exp(1j * np.radians(curve(axes[3, 0], "MAP")[1])), response)
    assert_allclose(omega[-1], np.pi / 0.1)
    assert axes[-1, 0].get_xlabel() == "Frequency [rad/s]"

    ax = bs.plots.step(named, lags=12, seed=3, ax=Figure())[0, 1]
    assert_allclose(curve(ax, "single draw"), [0.1 * np.arange(12), named.draw(3).step(12)[:, 0, 1]])
    top = np.quantile([m.step(12)[:, 0, 1] for m in named.models()], 0.95, axis=0).max()
    assert_allclose(ax.collections[0].get_paths()[0].vertices[:, 1].max(), top)

    real, imaginary = curve(bs.plots.poles_zeros(named, ax=Figure()), "MAP poles")
    assert_allclose(real + 1j * imaginary, model.poles())


def test_given_axes_are_used_and_a_wrong_number_is_refused(fir_posterior):
    ax = Figure().subplots()
    assert bs.plots.prediction(fir_posterior, horizon=None, ax=ax) is ax
    assert "simulation" in render(ax)
    pair = Figure().subplots(2)
    assert list(bs.plots.bode(fir_posterior, ax=pair).flat) == list(pair)
    with pytest.raises(ValueError, match="2 x 1 panels"):
        bs.plots.bode(fir_posterior, ax=Figure().subplots(3))


def test_a_long_record_keeps_its_spikes():
    y = np.zeros(10**5)
    y[54321] = 7.0
    drawn = bs.plots.data(bs.Data(y), ax=Figure()).lines[0].get_ydata()
    assert len(drawn) <= 4000 and drawn.max() == 7


def test_what_needs_linearity_refuses_a_nonlinear_posterior():
    nonlinear = bs.load(ROOT / "tests/fixtures/format2_kernel.nc")
    for function in (*[getattr(bs.plots, name) for name in LINEAR_ONLY], bs.dynamics, bs.tune_pi):
        with pytest.raises(bs.NotApplicableError, match="linear model"):
            function(nonlinear)
    with pytest.raises(bs.NotApplicableError, match="linear model"):
        bs.closed_loop(nonlinear, 1.0)


def test_a_certificates_terms_stack_up_to_its_bound():
    ax = bs.plots.certificate(CERTIFICATE, ax=Figure())
    assert [(bar.get_x(), bar.get_width()) for bar in ax.patches] == [(0, 1), (1, 2), (0, 3), (0, 5)]
    assert "VACUOUS" not in render(ax)
    for bound in (1e30, np.inf):
        failed = replace(CERTIFICATE, bound=bound, terms={"empirical": 0.0, "gap": bound}, guarantee=False)
        assert "not a guarantee, VACUOUS" in render(bs.plots.certificate(failed, ax=Figure()))
    with pytest.raises(ValueError, match="bs.certify"):
        bs.plots.certificate(armax_record())


def test_bound_against_rows():
    options = {
        "kl": 10,
        "data": DataBounds(l1=2, mixing=1, channels=4, noise_bound=0.25),
        "predictors": PredictorBounds(l1=2, mixing=2),
    }
    ax = bs.plots.bound_against_rows([1e3, 1e6], name=HOSTILE, ax=Figure(), **options)
    assert_allclose(curve(ax, HOSTILE)[1], [mixing_gap(n=n, **options) for n in (1e3, 1e6)])
    assert "trivial level, 9" in render(ax)  # |e| <= 0.5, so |y| <= 1 and a prediction is at most 2
