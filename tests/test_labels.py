"""Names, sampling times and pandas indexes count wherever the user gave them."""

import pickle
import warnings

import control
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plants import TWO_BY_TWO, lag_record, record_of

import bayes_sysid as bs
from bayes_sysid.cli import main
from bayes_sysid.data.record import as_records

pytestmark = pytest.mark.filterwarnings("error::bayes_sysid.SysIdWarning")
PLAIN = record_of(TWO_BY_TWO)
FRAME = pd.DataFrame(np.hstack([PLAIN.y, PLAIN.u]), columns=["air", "wall", "heat", "fan"])
DAYS = pd.date_range("2024-01-01", periods=500)
HOLE = np.r_[:200, 300:600]


def record(outputs=("air", "wall"), inputs=("heat", "fan"), dt=1.0, frame=FRAME[:150]):
    return bs.Data(frame[list(outputs)], frame[list(inputs)], dt)


@pytest.fixture(scope="module")
def post():
    return bs.fit(bs.StateSpace(2), record(frame=FRAME))


ENTRIES = {
    "simulate": lambda post, data: post.map().simulate(data),
    "predict": lambda post, data: post.draw().predict(data, 3),
    "final state": lambda post, data: post.mep().final_state(data),
    "compare": lambda post, data: bs.compare(post, data).simulation["map"],
    "band": lambda post, data: bs.predict(post, data).upper,
    "free run": lambda post, data: bs.simulate(post, data).mean,
    "forecast": lambda post, data: bs.forecast(post, data, np.tile([1.0, -2.0], (5, 1))).mean,
    "residuals": lambda post, data: bs.check_residuals(post, data).cross_correlation,
}


@pytest.mark.parametrize("entry", ENTRIES.values(), ids=ENTRIES)
def test_inputs_are_matched_by_name_and_what_cannot_be_is_refused(post, entry):
    assert_array_equal(entry(post, record(inputs=("fan", "heat"))), entry(post, record()))
    door = FRAME[:150].rename(columns={"fan": "door"})
    for data, cause in (
        (record(outputs=("wall", "air")), "order"),
        (record(inputs=("heat", "door"), frame=door), "'door'"),
        (record(("heat", "fan"), ("air", "wall")), "an input of the record, but an output"),
        (record(dt=2.0), "dt = 2"),
    ):
        with pytest.raises(bs.DataError, match=cause):
            entry(post, data)


def test_what_was_not_given_goes_by_position(post):
    model, expected = post.map(), post.map().simulate(record())
    assert_array_equal(model.simulate(PLAIN[:150]), expected)
    spelled = FRAME[:150].rename(columns={"heat": "Heat (kW)", "fan": "FAN"})
    assert_array_equal(model.simulate(record(inputs=("FAN", "Heat (kW)"), frame=spelled)), expected)
    with pytest.warns(bs.SysIdWarning, match="matched by position"):
        assert_array_equal(
            model.simulate(bs.Data(PLAIN.y[:150], PLAIN.u[:150], input_names=["a", "b"])), expected
        )
    assert TWO_BY_TWO.simulate(record(dt=5.0)).shape == (150, 2)
    with pytest.warns(bs.SysIdWarning, match="only a default"):
        bs.Model(0.8, 0.5, 1, 0, dt=0.1).simulate(lag_record())


def test_future_inputs_are_matched_by_name(post):
    plan, history = pd.DataFrame({"fan": np.full(60, -2.0), "heat": 1.0}), record()
    settled = bs.forecast(post, history, plan).mean[-1]
    assert_allclose(settled, TWO_BY_TWO.dc_gain() @ [1.0, -2.0], rtol=0.1)
    assert_array_equal(bs.forecast(post, PLAIN[:150], plan).mean[-1], settled)
    with pytest.raises(bs.DataError, match="future_u"):
        bs.forecast(post, history, plan.rename(columns={"fan": "door"}))
    with pytest.raises(bs.DataError, match="row 30 of `future_u`"):
        bs.forecast(post, history, plan.set_index(DAYS[np.r_[:30, 40:70]]))


def test_records_that_are_fitted_together_are_matched_by_name():
    for first in (record(), PLAIN[:50]):
        *_, other = as_records([first, record(), record(("wall", "air"), ("fan", "heat"))])
        assert_array_equal(np.hstack([other.y, other.u]), FRAME[:150])


def test_names_reach_sets_generators_controllers_and_files(post, tmp_path):
    true = TWO_BY_TWO
    swapped = bs.Model(true.A, true.B[:, ::-1], true.C, 0, true.K, input_names=["fan", "heat"])
    region = bs.confidence_set(post)
    assert region.contains(swapped) and not region.contains(bs.Model(true.A, swapped.B, true.C, 0, true.K))
    with pytest.raises(bs.DataError, match="dt = 3"):
        region.contains(bs.Model(true.A, true.B, true.C, 0, true.K, dt=3))
    with pytest.raises(bs.DataError, match="same order"):
        bs.certify(post, "spectral", generator=bs.Generator.from_data(record(inputs=("fan", "heat"))))

    gain = np.array([[0.2, 0.0], [0.05, -0.1]])
    labelled = control.ss([], [], [], gain[::-1], inputs=["air", "wall"], outputs=["fan", "heat"])
    for controller in (labelled, pd.DataFrame(gain[:, ::-1], ["heat", "fan"], ["wall", "air"])):
        assert_allclose(*(bs.closed_loop(post, c, draws=3).pole_radius for c in (controller, gain)))

    bs.save(post, tmp_path / "fit.nc")
    for model in (bs.load(tmp_path / "fit.nc").map(), pickle.loads(pickle.dumps(post.map()))):
        assert_array_equal(model.simulate(record(inputs=("fan", "heat"))), post.map().simulate(record()))
    FRAME[:150].rename(columns={"wall": "°C"}).to_csv(tmp_path / "log.csv", index=False)
    words = ["predict", tmp_path / "fit.nc", tmp_path / "log.csv", "--out", tmp_path / "out.csv"]
    assert main([*map(str, words), "--inputs", "fan", "heat", "--outputs", "air", "°C"]) == 0
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbfrecord,")
    assert_allclose(pd.read_csv(tmp_path / "out.csv")["predicted air"], bs.predict(post, record()).mean[:, 0])


def test_a_kernel_model_matches_names_too():
    kernel = bs.KernelRegression(length_scale=2.0)
    model = bs.kernel_ridge(kernel, record(outputs=["air"]), ridge=0.1).model
    expected = model.predict(record(["air"]))
    assert_array_equal(model.predict(record(["air"], ("fan", "heat"))), expected)
    assert_allclose(model(FRAME[["fan", "heat"]][:150]), expected)


def series(index):
    data = lag_record(len(index))
    return pd.Series(data.y[:, 0], index, name="level"), pd.Series(data.u[:, 0], index, name="rain")


@pytest.mark.parametrize("build", [bs.Data, bs.split_at_gaps])
def test_series_must_share_their_index(build):
    y, u = series(DAYS)
    for moved in (u.shift(20, freq="D"), u[::-1], u.to_frame().shift(1, freq="h")):
        with pytest.raises(bs.DataError, match="different indexes: row 0 is 2024-01-01"):
            build(y, moved)
    build(y, u.reset_index(drop=True)), build(y.tz_localize("UTC"), u.tz_localize("UTC").tz_convert("CET"))
    with pytest.warns(bs.SysIdWarning, match="paired as they stand"):
        build(y.reset_index(drop=True)[20:], u.reset_index(drop=True)[:-20])


WHOLE = {
    "dates": pd.date_range("2024-01-01", periods=600),
    "dates in a zone": pd.date_range("2024-01-01", periods=600, tz="Europe/Berlin"),
    "datetime.date": pd.Index(pd.date_range("2024-01-01", periods=600).date),
    "text": pd.date_range("2024-01-01", periods=600).strftime("%d/%m/%Y"),
    "months": pd.period_range("1950-01", periods=600, freq="M"),
    "durations": pd.to_timedelta(np.arange(600), "s"),
    "floats": pd.Index(np.arange(600) * 0.1),
    "one run": pd.MultiIndex.from_product([["a"], np.arange(600)], names=["run", "time"]),
}


@pytest.mark.parametrize("index", WHOLE.values(), ids=WHOLE)
def test_a_hole_in_an_index_is_never_closed_up(index):
    (y, u), cut = series(index), series(index[HOLE])
    assert (
        bs.Data(y, u).dt == 1 and len(bs.Data.from_frame(pd.concat([y, u], axis=1), outputs="level")) == 600
    )
    with pytest.raises(bs.DataError, match="row 200 of the record, the index is not evenly rising"):
        bs.Data(*cut)
    with pytest.raises(bs.DataError, match="index 200.*evenly spaced"):
        bs.Data.from_frame(pd.concat(cut, axis=1), inputs="rain", outputs="level")
    assert list(map(len, bs.split_at_gaps(*cut))) == [200, 300]


def test_runs_in_a_multi_index_are_not_joined(tmp_path):
    y, u = series(pd.MultiIndex.from_product([[1, 2], np.arange(250) / 2], names=["run", "time"]))
    frame = pd.concat([y, u], axis=1)
    for build in (lambda: bs.Data(y, u), lambda: bs.Data.from_frame(frame, outputs="level", dt=0.5)):
        with pytest.raises(bs.DataError, match=r"250.*from \(.*124\.5"):
            build()
    frame.to_parquet(tmp_path / "runs.parquet")
    assert list(map(len, bs.read(tmp_path / "runs.parquet", outputs="level", gaps="split"))) == [250, 250]


def test_row_labels_that_skip_are_only_warned_of():
    with pytest.warns(bs.SysIdWarning, match="row 200.*closed up"):
        bs.Data(*series(pd.Index(HOLE)))
    bs.Data(*series(pd.Index([f"sample {row}" for row in HOLE])))


def test_an_index_with_another_step_is_refused_at_prediction():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        post = bs.fit(bs.FIR(20), bs.Data(*series(DAYS)))
    hourly = series(pd.date_range("2024-01-01", periods=100, freq="h"))
    with pytest.raises(bs.DataError, match="3600 s.*86400 s"):
        bs.compare(post, bs.Data(*hourly))
    with pytest.raises(bs.DataError, match="3600 s.*86400 s"):
        bs.forecast(post, post.records[0], hourly[1])
    bs.compare(post, bs.Data.from_frame(pd.concat(series(DAYS), axis=1), inputs="rain", outputs="level"))
