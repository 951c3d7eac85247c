"""The settings of PI and PID loops, and what a tuner found out about them."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from ..data.record import Data
from ..data.units import amount, one_time, ratio_unit, time_unit
from ..errors import require_number
from ..lti import export
from ..lti.arrays import as_array
from ..lti.system import System

SETTINGS = ("gain", "integral_time", "derivative_time", "filter_time")
PARALLEL = ("integral_gain", "derivative_gain")
AT_THE_LIMIT = 0.97
USUAL_LIMIT = 2.0  # on the peak sensitivity, for a controller that states none


@dataclass(frozen=True, eq=False, repr=False)
class PID:
    """u = gain (1 + 1 / (integral_time s) + derivative_time s / (1 + filter_time s)) e, with e = setpoint - y.

    `loops` names each loop's output and input. With one loop the settings are numbers, and with several they are
    arrays in that order. The peak sensitivity is meant to stay within `max_sensitivity`.
    """

    gain: Any
    integral_time: Any
    derivative_time: Any
    filter_time: Any
    loops: tuple[tuple[str, str], ...]
    max_sensitivity: float

    @property
    def integral_gain(self) -> Any:
        """`gain` over `integral_time`, which says how fast a load is removed."""
        return self.gain / self.integral_time

    @property
    def derivative_gain(self) -> Any:
        """`gain` times `derivative_time`."""
        return self.gain * self.derivative_time

    def to_control(self) -> Any:
        """A continuous `control.StateSpace`, from the loops' errors to their inputs."""
        return export.to_control(continuous_system(self), 0)


def pid_from(settings: Any, record: Data) -> PID:
    """From what `Tuning.to_dict` gave, or from a user's own settings. No `integral_time` means no integral action."""
    if not isinstance(settings, dict) or "gain" not in settings:
        raise ValueError(f"It must hold one object with the key gain, and usually {', '.join(SETTINGS[1:])}.")
    known = {part.name for part in fields(Tuning)} | {*PARALLEL, "files"}
    for name in settings.keys() - known:
        raise ValueError(f"The key {name!r} means nothing. The settings are {', '.join(SETTINGS)}.")
    only = [[*record.output_names, *record.input_names]]
    loops = np.array(settings.get("loops", only), object)
    if loops.shape[1:] != (2,) or not all(isinstance(name, str) for name in loops.flat):
        raise ValueError('Name the output and the input of each loop, as in "loops": [["level", "valve"]].')
    gain, integral, derivative, lag = (
        as_array(name, settings.get(name) or 0, (len(loops),)) for name in SETTINGS
    )
    if min(*integral, *derivative, *lag) < 0 or (derivative[lag == 0] > 0).any():
        raise ValueError(
            "No time may be negative, and a derivative_time needs a filter_time, such as a tenth of it."
        )
    limit = require_number("max_sensitivity", settings.get("max_sensitivity", USUAL_LIMIT), 1)
    integral = np.where(integral > 0, integral, np.inf)
    pid = PID(gain, integral, derivative, lag, tuple(map(tuple, loops)), limit)
    for name in settings.keys() & set(PARALLEL):
        if not np.allclose(as_array(name, settings[name], gain.shape), getattr(pid, name), rtol=1e-3, atol=0):
            raise ValueError(f"The {name} does not follow from {', '.join(SETTINGS[:3])}. Give those alone.")
    return pid


def continuous_system(pid: PID) -> System:
    """A term that is zero has no state."""
    kp, ki, kd, lag = np.atleast_1d(pid.gain, pid.integral_gain, pid.derivative_gain, pid.filter_time)
    speed = np.divide(1.0, lag, out=np.zeros(len(lag)), where=kd != 0)
    weights = np.r_[ki, -kd * speed**2]
    reads = np.tile(np.eye(len(kp)), (2, 1))[weights != 0]
    poles = np.r_[0 * ki, -speed][weights != 0]
    return System(np.diag(poles), reads, reads.T * weights[weights != 0], np.diag(kp + kd * speed))


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(PID):
    """The controller that `tune_pi` or `tune_pid` found, in the record's units.

    It is u = gain (1 + 1 / (integral_time s) + derivative_time s / (1 + filter_time s)) e, with e = setpoint - y. The
    last two times of a PI controller are 0. `loops` names each loop's output and input. With one loop the settings are
    numbers, and with several they are arrays in that order.

    `peak_sensitivity` is the loop's for each draw that it was tuned on, and `probability` the share of those that are
    stable and within `max_sensitivity`. `noise` is the deviation by which the sensors' noise moves each loop's input,
    and `max_noise` was its limit.
    """

    probability: float
    peak_sensitivity: np.ndarray
    noise: Any
    max_noise: Any
    warnings: tuple[str, ...]
    _record: Data

    def to_dict(self) -> dict[str, Any]:
        """Plain values, without each draw's sensitivity."""
        names = [part.name for part in fields(self) if part.name not in ("peak_sensitivity", "_record")]
        return {name: np.asarray(getattr(self, name)).tolist() for name in (*names, *PARALLEL)}

    def __repr__(self) -> str:
        lines = []
        for k, (title, forms) in enumerate(settings_in_words(self, self._record).items()):
            lines.append(title)
            for form, values in forms.items():
                lines.append(f"  {form}: {', '.join(f'{name} {value}' for name, value in values.items())}")
            lines.append(f"  {noise_in_words(self, k)}")
        return "\n".join([*lines, *claim_in_words(self), *(f"WARNING: {text}" for text in self.warnings)])


def settings_in_words(pid: PID, record: Data) -> dict[str, dict[str, dict[str, str]]]:
    """For each loop and each form, the values with their units."""
    names, found = SETTINGS + PARALLEL, {}
    units = dict(
        zip(record.output_names + record.input_names, record.output_units + record.input_units, strict=True)
    )
    table = np.column_stack([getattr(pid, name) for name in names])
    for (y, u), (gain, ti, td, tf, ki, kd) in zip(pid.loops, table, strict=True):
        unit, time = ratio_unit(units.get(u, ""), units.get(y, "")), time_unit(record)
        standard = {"gain": amount(gain, unit), "integral time": amount(ti, time)}
        parallel = {"Kp": amount(gain, unit), "Ki": f"{amount(ki, unit)} per {one_time(record)}"}
        if td:
            standard |= {"derivative time": amount(td, time), "filter time": amount(tf, time)}
            parallel |= {
                "Kd": amount(kd, f"{unit} × {time}" if unit and time else time),
                "filter time": amount(tf, time),
            }
        found[f"{'PID' if td else 'PI'} from {y!r} to {u!r}"] = {
            "standard form": standard,
            "parallel form": parallel,
        }
    return found


def noise_in_words(tuning: Tuning, loop: int) -> str:
    record, name = tuning._record, tuning.loops[loop][1]
    noise, limit = np.column_stack([tuning.noise, tuning.max_noise])[loop]
    size = amount(noise, record.input_units[record.input_names.index(name)], 2)
    text = f"Sensor noise moves {name!r} with a deviation of {size}"
    if noise > AT_THE_LIMIT * limit:
        return f"{text}, which is the limit that `max_noise` sets."
    return f"{text}."


def claim_in_words(tuning: Tuning) -> list[str]:
    return [
        f"The peak sensitivity is at most {tuning.max_sensitivity:g} for {tuning.probability:.1%} of "
        f"{len(tuning.peak_sensitivity)} posterior draws. Its median is {np.median(tuning.peak_sensitivity):.3g}.",
        "This is an estimate, not a guarantee: it leaves out dynamics that the structure lacks.",
    ]
