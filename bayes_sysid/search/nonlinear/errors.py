"""What a run of errors says, given that each resembles its neighbours."""

import numpy as np

from ...data.excitation import autocorrelation_sums
from ...lti.autoregression import whitening_filter


def memory_of(errors: np.ndarray) -> float:
    """How many errors (rows, ny) say as much as an independent one, from their correlations up to the first zero."""
    times = []
    for own in errors.T:
        products = autocorrelation_sums(own[:, None], max(len(own) // 2, 1))[:, 0]
        alike = products[: np.argmax(np.r_[products, -1.0] < 0)]
        times.append(2 * alike.sum() / (products[0] + 1e-300) - 1)
    return max(float(np.mean(times)), 1.0)


def surprise(errors: np.ndarray) -> float:
    """-ln of the likelihood of errors (rows, ny) under the best autoregression for each, but for a constant."""
    total = 0.0
    for column in errors.T:
        if len(known := column[np.isfinite(column)]):
            size = known.std() + 1e-300
            total += len(known) * np.log(size / whitening_filter(known / size)[0])
    return total
