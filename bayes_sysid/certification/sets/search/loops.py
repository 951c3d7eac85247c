"""The search of a confidence set for a plant that a controller fails on."""

import math

import numpy as np

from ....control.margins import loop_dynamics, resonant_angles
from ....lti.norms import series
from ....lti.predictors import plant_of
from ....lti.system import System, frequency_response
from ..loop import LoopFinding
from .explorer import Members, SetExplorer
from .extremes import Targets, largest
from .figures import frequency_responses
from .goals import Controller, Measure

STABLE = 1 - 1e-9


def search_loop(explorer: SetExplorer, controller: System) -> LoopFinding:
    """The members have no delay, so the controller gets it."""
    if delay := explorer.problem.design.structure.delay:
        nu = len(controller.D)
        size = delay * nu
        line = System(np.eye(size, k=-nu), np.eye(size, nu), np.eye(nu, size, size - nu), np.zeros((nu, nu)))
        controller = series(controller, line)
    central = loop_dynamics(plant_of(explorer.anchor.predictor), controller)
    poles = np.linalg.eigvals(central)
    if not abs(slowest := poles[np.argmax(np.abs(poles))]) < STABLE:
        return LoopFinding("central", abs(np.angle(slowest)))

    angles = resonant_angles(central)
    response = frequency_response(controller, angles)
    anchor = explorer.anchor._replace(controller=Controller(controller, angles, response))
    worst_pole, highest = [slowest], [(0.0, math.nan)]

    def radii(members: Members) -> np.ndarray:
        found = np.linalg.eigvals(loop_dynamics(plant_of(members.predictors), controller))
        worst_pole.append(found.flat[np.argmax(np.abs(found))])
        return np.abs(found).max(axis=1, keepdims=True)

    def peaks(members: Members) -> np.ndarray:
        loops = frequency_responses(plant_of(members.predictors), angles) @ response
        table = np.linalg.norm(np.linalg.inv(np.eye(loops.shape[-1]) + loops), 2, axis=(2, 3))
        highest.append((table.max(), angles[table.max(axis=0).argmax()]))
        radii(members)
        return table.max(axis=1, keepdims=True)

    peak = math.inf
    if largest(explorer, Targets(Measure.LOOP_GROWTH, radii), anchor, STABLE) < STABLE:
        peak = largest(explorer, Targets(Measure.SENSITIVITY, peaks), anchor, 1e4)
    if peak < 1e4 and abs(max(worst_pole, key=abs)) < STABLE:
        return LoopFinding(None, max(highest)[1], peak)
    pole = max(worst_pole, key=abs)
    return LoopFinding("member", abs(np.angle(pole)))
