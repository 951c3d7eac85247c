"""The sequential certificate on rows that a model has not seen, where there is no KL to pay."""

import math
from typing import Any

import numpy as np

from ...data.marks import Marks
from ...data.record import Data
from ...errors import require_number
from ...inference.sample import Sample
from ..budget.choices import draw_count, paid_rescaling
from ..budget.draws import ESTIMATE_NAMES
from ..certificate import Certificate
from ..scored_rows import ScoredRows
from .certificate import Grounds, sequential_certificate
from .losses import Allowance, ClippedLoss, tally

TYPICAL_NATS = 4.0
FEWEST_ROWS = 4  # of the lead-in


def certify_model(
    model: Any, records: tuple[Data, ...], confidence: float, horizon: int, lead_in: float
) -> Certificate:
    fitted_to = model.fitted_to
    return _certificate([model], "model", fitted_to, records, confidence, horizon, lead_in)


def certify_posterior(
    sample: Sample,
    estimate: str,
    records: tuple[Data, ...],
    confidence: float,
    horizon: int,
    lead_in: float,
    seed: int,
) -> Certificate:
    count = draw_count(sum(map(len, records)), records[0].ny)
    models = sample.models(count) if estimate == "posterior" else [sample.model(estimate, seed)]
    fitted_to = sample.problem.marks
    return _certificate(
        models, estimate, fitted_to, records, confidence, horizon, lead_in, sample.problem.robust
    )


@np.errstate(over="ignore", invalid="ignore")
def _certificate(
    models: list[Any],
    estimate: str,
    fitted_to: Marks | None,
    records: tuple[Data, ...],
    confidence: float,
    horizon: int,
    lead_in: float,
    robust: bool = False,
) -> Certificate:
    """Each record's first rows give the state, and the next few the clip. No scored row goes into either."""
    forms = {getattr(model, "order", 0): model for model in models[::-1]}  # a pool has several
    start_up = max(model.start_up(max(records, key=len), share=0.25) for model in forms.values())
    usable = sum(max(len(record) - start_up, 0) for record in records)
    first = max(int(require_number("lead_in", lead_in, 0, 1) * usable), FEWEST_ROWS)
    rows = ScoredRows.after(records, start_up, first, horizon, robust)
    rows.require_enough()

    lead = ScoredRows(
        tuple(r[: s - horizon + 1] for r, s in zip(records, rows.starts, strict=True)),
        (start_up,) * len(records),
        horizon,
        robust,
    )
    early = np.median([lead.size(lead.errors_of(model, start_up)) for model in models], axis=0)
    errors = np.array([rows.errors_of(model, start_up) for model in models])
    late = np.median([rows.size(own) for own in errors], axis=0)
    guess = np.where((early > 1e-150) & (early < 1e150), early, 1.0)
    loss = ClippedLoss(*paid_rescaling(guess, late, math.sqrt(2)))
    allowance = Allowance(0.0, loss.price - math.log(1 - confidence), len(rows) / horizon, TYPICAL_NATS)

    subject = ESTIMATE_NAMES.get(estimate, f"{len(models)} posterior draws, on average")
    checked = f"The initial state and every constant come from the first {start_up + first} rows, which are not scored."
    assumed = "The model was neither fitted to these rows nor chosen by looking at them."
    seen = fitted_to is not None and any(
        fitted_to.found_in(record.y[start:]) for record, start in rows.parts()
    )
    warning = (
        "The model was fitted to some of these rows, so the bound flatters it. Give rows that it has not seen, or "
        "use bs.certify(post, estimate=model)."
    )
    details = {"lead_in_rows": start_up + first, "draws": len(models)}
    grounds = Grounds(estimate, subject, 0.0, {}, (checked,), (assumed,), details, (warning,) if seen else ())
    return sequential_certificate(tally([errors], loss, allowance), loss, rows, grounds, confidence)
