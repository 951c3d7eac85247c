"""How much of a model's one-step errors a group of signals explains, and with what weights.

A signal is something that the outputs might hold and the model lack. It passes through the model's own noise filter,
as the errors did, and then both pass through an autoregression that whitens what is left. A group's weights have a
common Gaussian prior whose scale the evidence picks, so signals that the input hardly excites raise no alarm.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft, linalg, signal

from ...core.fitted import Fitted
from ...data.missing import has_gaps, held
from ...data.record import Data
from ...lti.across_gaps import filtered
from ...lti.autoregression import EXACT, whitening_filter
from ...lti.model import Model
from ...lti.noise import innovation_taps, noise_scale
from ...lti.system import observability
from ..whiteness import one_step_errors

CLEAR = 5.0  # nats of evidence. By chance a group gains so much about once in 1,000 times
SCALES = np.geomspace(1e-4, 1e2, 49)  # of the weights' prior
MOST_FREE_STATES = 24


class Explained(NamedTuple):
    evidence: float
    weights: np.ndarray

    @property
    def clear(self) -> bool:
        return self.evidence > CLEAR


class Regression:
    """`groups` maps a name to each record's signals (count, rows, ny). Tables are (count, rows, ny) over all records.

    The group "start" is added: each record's offsets and the free motions of its initial state. `linear` is the
    model's linearisation, through whose noise filter the signals pass.
    """

    def __init__(
        self, model: Fitted, linear: Model, records: Sequence[Data], groups: dict[str, list[np.ndarray]]
    ) -> None:
        errors = np.concatenate(one_step_errors(model, records))
        self.seen, sizes = ~np.isnan(errors), [len(parts[0]) for parts in groups.values()]
        tables = [
            _through_noise_filter(linear, record, np.concatenate(parts), has_gaps(records))
            for record, *parts in zip(records, *groups.values(), strict=True)
        ]
        table = np.concatenate([own[:, model.fewest_rows :] for own in tables], axis=1)
        *own, starts = np.split(table, np.cumsum(sizes))
        owner = np.repeat(np.arange(len(records)), [len(r) - model.fewest_rows for r in records])
        starts = np.concatenate([starts * (owner == k)[:, None] for k in range(len(records))])
        mixing = _decorrelating(np.nan_to_num(errors), records, apart=has_gaps(records))
        named = zip(["errors", *groups, "start"], [np.nan_to_num(errors)[None], *own, starts], strict=True)
        self.plain = {name: part @ mixing.T for name, part in named}
        self.row_in_record = np.arange(len(owner)) - np.searchsorted(owner, owner)
        self.white = {name: _flat(part) for name, part in self.plain.items()}
        self.values = int(self.seen.sum())

    def whiten_after(self, name: str) -> np.ndarray:
        """Whiten what the group `name` leaves of the errors, and return that (rows, ny)."""
        for _ in range(3):
            left = self.plain["errors"][0] - np.tensordot(self.explained(name).weights, self.plain[name], 1)
            left = _without(_flat(left[None]), _flat(self.plain["start"])).reshape(left.shape)
            filters = [whitening_filter(own) for own in held(np.where(self.seen, left, np.nan)).T]
            kept = self.seen & (self.row_in_record[:, None] >= np.array([len(a) - 1 for a in filters]))
            self.white = {n: _flat(self._filtered(part, filters) * kept) for n, part in self.plain.items()}
            self.values = int(kept.sum())
        return left

    def explained(self, name: str, *given: str) -> Explained:
        """By the group `name`, once the groups `given` have explained what they can."""
        known = np.concatenate([self.white[other] for other in ("start", *given)])
        rest = _without(np.concatenate([self.white["errors"], self.white[name]]), known)
        errors, table, freedom = rest[0], rest[1:], max(self.values - len(known), 1)
        values, axes = np.linalg.eigh(table @ table.T)
        along, energy = axes.T @ (table @ errors), errors @ errors + 1e-300
        values = np.maximum(values, 1e-13 * values.max(initial=0.0))
        ridges = energy / freedom / np.r_[SCALES, 1e3, 1e4, 1e5][:, None] ** 2
        left = np.maximum(1 - (along**2 / (values + ridges)).sum(axis=1) / energy, 1e-15)
        evidence = -(freedom * np.log(left) + np.log1p(values / ridges).sum(axis=1)) / 2
        best = int(evidence.argmax())
        return Explained(float(evidence[best]), axes @ (along / (values + ridges[best])))

    def _filtered(self, table: np.ndarray, filters: list[np.ndarray]) -> np.ndarray:
        """Held across the gaps, and through each output's filter."""
        last = np.maximum.accumulate(self.seen * np.arange(len(self.seen))[:, None])
        return np.stack(
            [signal.lfilter(a, [1.0], table[:, last[:, i], i]) for i, a in enumerate(filters)], -1
        )


def _through_noise_filter(model: Model, record: Data, signals: np.ndarray, gaps: bool) -> np.ndarray:
    """What the `signals`, an offset and the initial state would each add to the errors of `one_step_errors`."""
    (rows, ny), feedback, delay = record.y.shape, model.noise_model, model.delayed.longest
    table = np.concatenate([signals, np.eye(ny)[:, None] * np.ones((rows, 1))])
    if len(feedback.A):
        taps = innovation_taps(feedback, rows)
        size = fft.next_fast_len(2 * rows, real=True)
        spectrum = np.einsum("fij,kfj->kfi", fft.rfft(taps, size, axis=0), fft.rfft(table, size, axis=1))
        table = fft.irfft(spectrum, size, axis=1)[:, :rows]
    if model.delayed.order <= MOST_FREE_STATES:
        A, _, C, _ = model.delayed_predictor.system
        free = np.moveaxis(observability(A, C, rows - delay), -1, 0)
        table = np.concatenate([table, np.pad(free, ((0, 0), (delay, 0), (0, 0)))])
    if not gaps:
        return table
    seen = ~np.isnan(record.y)
    if not len(feedback.A):
        return table * seen
    white = filtered(feedback, np.moveaxis(table, 0, -1), seen).white
    return np.moveaxis(white, -1, 0) * noise_scale(model.noise_cov, ny)


def _decorrelating(errors: np.ndarray, records: Sequence[Data], apart: bool) -> np.ndarray:
    """The matrix that makes the outputs' errors independent. Across gaps the filter has set them `apart`."""
    cov = errors.T @ errors / len(errors)
    own = np.diag(cov) + (EXACT * np.nanstd(np.concatenate([r.y for r in records]), axis=0)) ** 2 + 1e-300
    shared = 0.0 if apart else 0.999 * (cov - np.diag(np.diag(cov)))
    return np.linalg.inv(np.linalg.cholesky(np.diag(own) + shared))


def _without(table: np.ndarray, known: np.ndarray) -> np.ndarray:
    """What is left of each row of `table` after least squares on the rows of `known`."""
    known = known / (np.linalg.norm(known, axis=1, keepdims=True) + 1e-300)
    return table - table @ known.T @ linalg.pinvh(known @ known.T, rtol=1e-11) @ known


def _flat(table: np.ndarray) -> np.ndarray:
    return table.reshape(len(table), table.shape[1] * table.shape[2])
