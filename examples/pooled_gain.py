"""Six similar plants whose gains come from one population: python examples/pooled_gain.py

Each record is short, so each plant's own estimate is poor. The hierarchical model lets them inform each other.
"""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS
from scipy import signal

import bayes_sysid as bs

rng = np.random.default_rng(0)
GAINS = rng.normal(2.0, 0.1, 6)
INPUTS = rng.standard_normal((6, 60))
RECORDS = [
    bs.Data(signal.lfilter([0, 0.2 * gain], [1, -0.8], u) + 0.6 * rng.standard_normal(60), u)
    for gain, u in zip(GAINS, INPUTS, strict=True)
]
LAG = bs.GreyBox(
    {"pole": dist.Beta(8.0, 2.0), "gain": dist.Normal(0.0, 5.0)},
    lambda pole, gain: (pole, (1 - pole) * gain, 1.0, 0),
)
PLANTS = [
    bs.numpyro_model(LAG, data, prefix=f"plant{i}/", initial_state="zero") for i, data in enumerate(RECORDS)
]


def pooled() -> None:
    mean = numpyro.sample("mean_gain", dist.Normal(0.0, 5.0))
    spread = numpyro.sample("gain_spread", dist.LogNormal(-1.5, 0.5))
    for plant in PLANTS:
        plant(priors={"gain": dist.Normal(mean, spread)})


if __name__ == "__main__":
    with jax.enable_x64(True):
        mcmc = MCMC(NUTS(pooled), num_warmup=500, num_samples=2000, progress_bar=False)
        mcmc.run(jax.random.key(0))
    samples = mcmc.get_samples()
    for i, data in enumerate(RECORDS):
        alone = bs.fit(LAG, data, initial_state="zero").idata["posterior"]["gain"].values
        together = np.asarray(samples[f"plant{i}/gain"])
        print(
            f"plant {i}: true gain {GAINS[i]:.2f}, alone {alone.mean():.2f} +- {alone.std():.2f}, "
            f"pooled {together.mean():.2f} +- {together.std():.2f}"
        )
    post = bs.from_numpyro(mcmc, LAG, RECORDS[0], prefix="plant0/", initial_state="zero")
    print(bs.certify(post).statement)
