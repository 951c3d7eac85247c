import numpy as np
import pytest
from plant_tests import Path
from rigs import Rig

import bayes_sysid as bs


@pytest.fixture(scope="session")
def rig():
    return Rig(Path(-1.5, 12.4, (30.0, 20.0)), 0.3)


@pytest.fixture(scope="session")
def rig_posterior(rig):
    rng = np.random.default_rng(0)
    data = rig.test(rig.steps(rng, 1000), rng)
    labels = {
        "output_names": ["heat"],
        "input_names": ["valve"],
        "output_units": ["°C"],
        "input_units": ["%"],
    }
    return bs.fit(rig.structure, bs.Data(data.y, data.u, time_unit="s", **labels), sampler="laplace")


@pytest.fixture(scope="session")
def pid(rig_posterior):
    return bs.tune_pid(rig_posterior, draws=200)
