"""What the certificates speak of, computed from the true plant."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

import bayes_sysid as bs
from bayes_sysid.certification.budget.change_of_measure import Budgets
from bayes_sysid.certification.scored_rows import ScoredRows
from bayes_sysid.lti.system import markov


def certified_errors(budgets: Budgets, estimate: Any, horizon: int = 1) -> np.ndarray:
    """Those of the draws, of a named estimate or of a model on the scored rows, (models, rows, ny)."""
    problem = budgets.sample.problem
    rows = ScoredRows.of(problem, budgets.reference.lead_in.rows, horizon)
    if isinstance(estimate, bs.Model):
        return (problem.records[0].y - estimate.predict(problem.records[0], horizon))[None, -len(rows) :]
    draws = budgets.average.draws if estimate == "posterior" else budgets.sample.point(estimate)
    return np.concatenate(list(rows.errors(problem, draws)), axis=1)


def conditional_risk(
    errors: np.ndarray, certificate: bs.Certificate, plant: bs.Model, e: np.ndarray, fresh: Callable
) -> float:
    """The innovations since the last known output are replaced by those that `fresh(shape)` draws.

    `errors` (models, rows, ny) and the innovations `e` end with the record.
    """
    effects = markov(plant.plant._replace(B=plant.K, D=np.eye(plant.ny)), certificate.horizon)
    (models, rows), copies = errors.shape[:2], max(1, 200 // len(errors))
    for lag, effect in enumerate(effects):
        errors = (
            errors
            + (fresh((copies, models, rows, plant.ny)) - e[len(e) - rows - lag : len(e) - lag]) @ effect.T
        )
    return float(
        np.minimum(((errors * certificate.weights) ** 2).sum(axis=-1), certificate.details["clip"]).mean()
    )


def steady_state_error(models: list[bs.Model], certificate: bs.Certificate, generator: bs.Generator) -> float:
    """With the operating point's small error included, which only makes the comparison harder."""
    return float(np.mean([generator.true_error(model, weights=certificate.weights) for model in models]))


def least_squares(data: bs.Data, lags: int) -> bs.Model:
    """An ARX model, as another tool would fit it."""
    z, ny = np.hstack([data.y, data.u]), data.ny
    past = np.hstack([z[lags - k : -k] for k in range(1, lags + 1)])
    weights = np.linalg.lstsq(past, data.y[lags:])[0].reshape(lags, -1, ny).mT.reshape(lags * ny, -1)
    C, K = np.eye(ny, lags * ny), weights[:, :ny]
    return bs.Model(np.eye(lags * ny, k=ny) + K @ C, weights[:, ny:], C, 0, K)


def tightest_memory(plant: bs.Model, data: bs.Data, rate: float = 0.6) -> bs.FadingMemory:
    """The least size that the plant obeys at this rate, which gives a set the least room for error."""
    sizes = np.hstack([data.y, data.u]).std(axis=0)
    weights = np.abs(markov(plant.predictor, 60) * sizes / sizes[: plant.ny, None]).max(axis=(1, 2))
    return bs.FadingMemory(1.000001 * (weights / rate ** np.arange(60)).max(), rate)


def gain_limit(plant: bs.Model, direction: np.ndarray) -> float:
    """The least multiple of the constant gain `direction` that makes a stable plant's loop unstable."""

    def growth(size: float) -> float:
        return np.abs(np.linalg.eigvals(plant.A - size * plant.B @ direction @ plant.C)).max() - 1

    sizes = np.geomspace(1e-3, 1e3, 300)
    first = np.argmax([growth(size) > 0 for size in sizes])
    return optimize.brentq(growth, sizes[first - 1], sizes[first])


def peak_sensitivity(plant: bs.Model, gain: np.ndarray) -> float:
    loops = plant.frequency_response(np.linspace(0, np.pi, 4000)) @ gain
    return float(np.linalg.norm(np.linalg.inv(np.eye(plant.ny) + loops), 2, axis=(1, 2)).max())
