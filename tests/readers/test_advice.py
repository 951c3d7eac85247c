"""Whatever an error tells the user to pass must then work."""

import ast
import re

import numpy as np
import pandas as pd
import pytest

from bayes_sysid import Data, DataError, read, split_at_gaps

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("ignore::bayes_sysid.errors.SysIdWarning")]

EVEN = np.arange(40.0)
TIMES = {
    "four stray stamps": [0.3, 0.2, 5, 10],
    "a gap": np.r_[0:20, 25:45],
    "a gap in a short log": [0, 1, 2, 5, 6, 7],
    "two runs": np.r_[0:20, 0:20],
    "two rows swapped": np.r_[0:5, 6, 5, 7:12],
    "a repeat": np.r_[0:20, 19:39],
    "a coarse clock": EVEN // 4,
    "events": np.random.default_rng(0).exponential(size=40).cumsum(),
    "a corrupt stamp": np.r_[0:39, 1e12],
    "no stamp": np.r_[0:20, np.nan, 21:40],
}


def table(times):
    u, y = np.random.default_rng(1).normal(size=(2, len(times)))
    return pd.DataFrame({"t": times, "u": u, "y": y})


def advice(build, **options):
    """The sentences of the error that name options, each with those options."""
    with pytest.raises(DataError) as caught:
        build(**options)
    found = []
    for sentence in re.split(r"(?<=\.) ", str(caught.value)):
        pairs = re.findall(r'(?<= )(\w+)=("[^"]*"|True|False|\d[-+.\de]*\b)', sentence)
        if pairs or "split_at_gaps" in sentence or "to_numpy" in sentence:
            found.append((sentence, {name: ast.literal_eval(value) for name, value in pairs}))
    assert found, caught.value
    return found


def follow(build, **options):
    for sentence, changes in advice(build, **options):
        untimed = {"time": None} if "leave out `time`" in sentence else {}
        build(**options | untimed | changes)


@pytest.mark.parametrize("times", TIMES.values(), ids=TIMES)
@pytest.mark.parametrize("gaps", ["error", "keep"])
def test_advice_on_a_time_column_works(file, times, gaps):
    path = file(table(times).to_csv(index=False))

    def build(**options):
        return read(path, outputs="y", **options)

    try:
        build(time="t", gaps=gaps)
    except DataError:
        follow(build, time="t", gaps=gaps)


@pytest.mark.parametrize("times", TIMES.values(), ids=TIMES)
def test_advice_on_an_index_works(times):
    frame = table(times).set_index("t")
    for sentence, changes in advice(lambda: Data(frame.y, frame.u)):
        if "split_at_gaps" in sentence:
            split_at_gaps(frame.y, frame.u)
        elif "from_frame" in sentence:
            Data.from_frame(frame, inputs="u", outputs="y", **changes)
        elif "to_numpy" in sentence:
            Data(frame.y.to_numpy(), frame.u.to_numpy())
        else:
            Data(frame.y, frame.u, **changes)


def test_advice_on_a_frames_dates_works():
    frame = table(TIMES["two rows swapped"])
    frame = frame.set_index(pd.to_datetime(frame.pop("t"), unit="s"))
    ((sentence, changes),) = advice(Data.from_frame, frame=frame, outputs="y")
    assert "reset_index(drop=True)" in sentence
    assert len(Data.from_frame(frame.reset_index(drop=True), outputs="y", **changes)) == 12


def test_a_coarse_clock_is_told_its_true_step():
    found = advice(Data.from_frame, frame=table(EVEN // 4), outputs="y", time="t")
    assert found[-1][1] == {"dt": 0.25}


@pytest.mark.parametrize(
    "columns",
    [
        {"t": ["01/03/2023", "01/04/2023", "01/05/2023"], "y": [1, 2, 3]},
        {"t": ["10:00", "10:05", "10:10"], "y": [1, 2, 3]},
        {"t": [0, 1, 2], "y": ["1,234", "2", "3"]},
        {"t": EVEN, "y": np.r_[EVEN[1:], -9999]},
    ],
)
def test_a_frame_takes_the_options_that_its_errors_name(columns):
    follow(Data.from_frame, frame=pd.DataFrame(columns), outputs="y", time="t")


def test_an_input_that_cannot_be_held_is_not_told_to_keep():
    frame = table(EVEN)
    frame.loc[12:27, "u"] = np.nan
    sentences = [sentence for sentence, _ in advice(Data, y=frame.y, u=frame.u)]
    assert len(sentences) == 2 and "from_frame" in sentences[0] and "split_at_gaps" in sentences[1]
    assert len(Data.from_frame(frame, inputs="u", outputs="y", gaps="keep")) == 2
