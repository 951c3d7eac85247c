"""Systems whose inputs arrive late. A delay is kept as a number of rows, and not as states."""

from typing import Any, NamedTuple

import numpy as np

from .system import System, frequency_response, markov

SHORT_LINE = 16  # past inputs. A model simply keeps so few as states


class Delayed(NamedTuple):
    """The last inputs of `system` are copies of the nu real ones, and copy c of input j is `rows[c, j]` rows late.

    Any inputs before those, such as a predictor's past outputs, arrive at once. Both parts may have batch axes.
    """

    system: System
    rows: Any

    @classmethod
    def none(cls, system: System, nu: int) -> "Delayed":
        return cls(system, np.zeros((*system.B.shape[:-2], 1, nu), int))

    @property
    def order(self) -> int:
        """The number of states of `system`."""
        return self.system.A.shape[-1]

    @property
    def longest(self) -> int:
        """The longest delay, in rows."""
        return int(self.rows.max(initial=0))

    @property
    def prompt(self) -> int:
        """The number of inputs that arrive at once."""
        return self.system.B.shape[-1] - self.rows.shape[-2] * self.rows.shape[-1]

    @property
    def sources(self) -> np.ndarray:
        """The real signal that each input of `system` reads."""
        copies, nu = self.rows.shape[-2:]
        return np.r_[: self.prompt, self.prompt + np.tile(np.arange(nu), copies)]

    @property
    def lags(self) -> Any:
        """How late each input of `system` is."""
        xp, batch = self.rows.__array_namespace__(), self.rows.shape[:-2]
        return xp.concat([xp.zeros((*batch, self.prompt), int), self.rows.reshape(*batch, -1)], axis=-1)

    @property
    def gather(self) -> np.ndarray:
        """The matrix that adds up the columns which read the same signal."""
        return np.eye(self.prompt + self.rows.shape[-1])[self.sources]

    @property
    def line(self) -> list[tuple[int, int]]:
        """The (age, signal) of each past value that has to be remembered, the oldest first. Without batch axes."""
        longest = self.rows.max(axis=0)
        ages = range(longest.max(initial=0), 0, -1)
        return [(age, self.prompt + j) for age in ages for j, most in enumerate(longest) if age <= most]

    @property
    def line_length(self) -> int:
        return int(self.rows.max(axis=0).sum())

    @property
    def in_line(self) -> np.ndarray:
        """Which of the past inputs (longest, nu) are in the `line`."""
        return np.arange(self.longest, 0, -1)[:, None] <= self.rows.max(axis=0)

    def poles(self) -> np.ndarray:
        """Those of `system`. The delays' own lie at the origin."""
        return np.linalg.eigvals(self.system.A)


def realised(delayed: Delayed) -> System:
    """The same system with a state for each value in its `line`. Only `system` may have batch axes."""
    (A, B, C, D), signals, line = delayed.system, delayed.gather.shape[1], delayed.line
    if not line and len(delayed.rows) == 1:
        return delayed.system
    n, size = A.shape[-1], A.shape[-1] + len(line)
    place = {held: n + k for k, held in enumerate([*line, *((0, signal) for signal in range(signals))])}
    table = np.zeros((*B.shape[:-2], size + C.shape[-2], size + signals))  # [A B; C D]
    table[..., :n, :n], table[..., size:, :n] = A, C
    for k, held in enumerate(zip(delayed.lags, delayed.sources, strict=True)):
        table[..., :n, place[held]] += B[..., k]
        table[..., size:, place[held]] += D[..., k]
    table[..., range(n, size), [place[age - 1, signal] for age, signal in line]] = 1.0
    top, bottom = table[..., :size, :], table[..., size:, :]
    return System(top[..., :size], top[..., size:], bottom[..., :size], bottom[..., size:])


def delayed_markov(delayed: Delayed, lags: int) -> np.ndarray:
    """The response to a unit sample of each real signal, (..., lags, outputs, signals)."""
    taps, since = markov(delayed.system, lags), np.arange(lags)[:, None] - delayed.lags[..., None, :]
    late = np.take_along_axis(taps, np.maximum(since, 0)[..., None, :], axis=-3)
    return _gathered(delayed, np.where(since[..., None, :] >= 0, late, 0.0))


def delayed_response(delayed: Delayed, angles: np.ndarray, own: np.ndarray | None = None) -> np.ndarray:
    """The transfer matrix (..., angles, outputs, signals). `own` is that of `system`, which a batch must give."""
    own = frequency_response(delayed.system, angles) if own is None else own
    return _gathered(delayed, own * np.exp(-1j * angles[:, None, None] * delayed.lags[..., None, None, :]))


def delayed_dc_gain(delayed: Delayed) -> np.ndarray:
    """The gain (outputs, signals) at frequency zero, infinite for an integrator. Without batch axes."""
    (A, B, C, D), gather = delayed.system, delayed.gather

    def gain(z: float) -> np.ndarray:
        return C @ np.linalg.solve(z * np.eye(len(A)) - A, B @ gather) + D @ gather

    try:
        return gain(1.0)
    except np.linalg.LinAlgError:  # only the pairs that see the pole at 1 grow on the way to it
        far, near = gain(1 + 2e-7), gain(1 + 1e-7)
        return np.where(np.abs(near) > 1.5 * np.abs(far), np.copysign(np.inf, near), 2 * near - far)


def _gathered(delayed: Delayed, columns: np.ndarray) -> np.ndarray:
    """`columns @ gather`, in which an infinite entry spoils no other."""
    prompt, copies = np.split(columns, [delayed.prompt], axis=-1)
    return np.concatenate(
        [prompt, copies.reshape(*copies.shape[:-1], *delayed.rows.shape[-2:]).sum(axis=-2)], -1
    )
