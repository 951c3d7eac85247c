"""The search of a confidence set for a plant that a controller fails on."""

import math

import numpy as np

from ....control.margins import loop_dynamics, resonant_angles
from ....lti.delays import Delayed, realised
from ....lti.norms import series
from ....lti.nyquist import encircles_nothing, pole_turns
from ....lti.predictors import delayed_plant, plant_of
from ....lti.system import System, frequency_response
from ..loop import LoopFinding
from .explorer import Members, SetExplorer
from .extremes import Targets, largest
from .figures import frequency_responses, shared_delay
from .goals import Controller, Measure

STABLE = 1 - 1e-9


def search_loop(explorer: SetExplorer, controller: System) -> LoopFinding:
    """The members lack the delay that all inputs share, so the controller gets it."""
    nu = len(controller.D)
    if size := shared_delay(explorer) * nu:
        line = System(np.eye(size, k=-nu), np.eye(size, nu), np.eye(nu, size, size - nu), np.zeros((nu, nu)))
        controller = series(controller, line)
    central = loop_dynamics(realised(delayed_plant(explorer.anchor.predictor)), controller)
    poles = np.linalg.eigvals(central)
    if not abs(slowest := poles[np.argmax(np.abs(poles))]) < STABLE:
        return LoopFinding("central", abs(np.angle(slowest)))

    angles = resonant_angles(central)
    response = frequency_response(controller, angles)
    anchor = explorer.anchor._replace(controller=Controller(controller, angles, response))
    worst_pole, highest = [slowest], [(0.0, math.nan)]

    def radii(members: Members) -> np.ndarray:
        found = np.linalg.eigvals(loop_dynamics(plant_of(members.predictors.system), controller))
        worst_pole.append(found.flat[np.argmax(np.abs(found))])
        return np.abs(found).max(axis=1, keepdims=True)

    def peaks(members: Members) -> np.ndarray:
        plants = delayed_plant(members.predictors)
        differences = np.eye(plants.system.C.shape[1]) + frequency_responses(plants, angles) @ response
        table = np.linalg.norm(np.linalg.inv(differences), 2, axis=(2, 3))
        highest.append((table.max(), angles[table.max(axis=0).argmax()]))
        if not explorer.slices.lagged:
            radii(members)
        elif not (stable := _by_nyquist(differences, plants, controller, angles)).all():
            worst_pole.append(np.exp(1j * angles[table[stable.argmin()].argmax()]))
        return table.max(axis=1, keepdims=True)

    peak = math.inf
    if (
        explorer.slices.lagged
        or largest(explorer, Targets(Measure.LOOP_GROWTH, radii), anchor, STABLE) < STABLE
    ):
        peak = largest(explorer, Targets(Measure.SENSITIVITY, peaks), anchor, 1e4)
    pole = max(worst_pole, key=abs)
    if peak < 1e4 and abs(pole) < STABLE:
        return LoopFinding(None, max(highest)[1], peak)
    return LoopFinding(
        "member", max(highest)[1] if pole == slowest and len(highest) > 1 else abs(np.angle(pole))
    )


def _by_nyquist(
    differences: np.ndarray, plants: Delayed, controller: System, angles: np.ndarray
) -> np.ndarray:
    own, others = (pole_turns(np.linalg.eigvals(A), angles) for A in (plants.system.A, controller.A))
    return encircles_nothing(np.linalg.det(differences) * own * others)
