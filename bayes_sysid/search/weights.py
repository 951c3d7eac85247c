"""The one rule by which candidates share the pool (docs/identify.md).

A weight is the product of three factors. The first is the evidence, as in BIC, times a prior weight that favours plain
structures. The second is a power of the error in simulating held-out blocks, without each block's mean, which a load
moves whatever the plant is like. The third falls with the share of the step response that the record is too short to
show, or a very slow pole could pass a drift off as a huge gain. Where one candidate explains the record the first
decides, and where none does the second.
"""

import numpy as np
from scipy.special import softmax

from ..cleaning.chance import DECISIVE
from ..lti.model import Model
from .held_out import BLOCKS

DOUBT = 3.0  # nats. The evidence assumes that some candidate is the truth, so it may not count for more against any
POWER = 2 * (BLOCKS - 1)  # of the held-out error, as if each block held two independent errors
SETTLED = 0.03  # of the response. Where more is still to come, the weight falls with the square of that
NEGLIGIBLE = 0.02  # of the leader's weight


def weights_of(
    scores: np.ndarray, prices: np.ndarray, errors: np.ndarray | None, unsettled: np.ndarray
) -> np.ndarray:
    """`scores` are -ln of each one's evidence times its weight beforehand, and `prices` -ln of that weight.

    `errors` (candidates, ny) are the root mean squares in simulating held-out rows. There are none in a loop, where a
    biased model simulates best, and then the evidence alone decides.
    """
    behind = scores - scores.min()
    if errors is not None:
        known = np.isfinite(errors).any(axis=0)
        logs = np.log(np.nan_to_num(errors[:, known], nan=np.inf) + 1e-12)
        behind = np.minimum(behind, DOUBT + prices - prices.min()) + POWER * logs.sum(axis=1) / max(
            known.sum(), 1
        )
    # A plant may really be slower than its record, so that is never decisive against it.
    weights = softmax(-behind - np.minimum(2 * np.log1p(unsettled / SETTLED), DECISIVE / 2))
    weights[weights < NEGLIGIBLE * weights.max()] = 0.0
    return weights / weights.sum()


@np.errstate(all="ignore")
def still_to_come(model: Model, rows: int, scale: np.ndarray) -> float:
    """The share of the step response that follows two thirds of so many `rows`. `scale` is that of (y, u)."""
    if not model.nu:
        return 0.0
    if not model.stable:
        return np.inf
    units = scale[model.ny :] / scale[: model.ny, None]
    steps = model.step(max(2 * rows // 3, 1)) * units
    return float(np.linalg.norm(model.dc_gain() * units - steps[-1]) / (np.abs(steps).max() + 1e-300))
