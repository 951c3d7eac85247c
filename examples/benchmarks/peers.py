"""The contenders of `race.py`: system S4 as a hand-written ARMAX model in NumPyro and in Stan.

Each gets the true structure, float64, one chain on every core, and a start at the true parameters.
"""

import multiprocessing
import os
import re
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, init_to_value
from systems import S4_A, S4_B, S4_C, S4_NOISE

import bayes_sysid as bs

CORES = len(os.sched_getaffinity(0))
START = {"ab": np.r_[-S4_A[1:], S4_B[1:]], "c": S4_C[1:], "sigma": S4_NOISE}
STAN_ARMAX = """
data { int N; matrix[N, 8] past; vector[N] y; }
parameters { vector[8] ab; vector[4] c; real<lower=0> sigma; }
model {
  vector[N] e = y - past * ab;
  vector[4] back = reverse(c);
  for (t in 5:N) e[t] -= dot_product(back, e[t - 4:t - 1]);
  ab ~ normal(0, 3); c ~ normal(0, 1); sigma ~ lognormal(0, 2);
  e ~ normal(0, sigma);
}
"""


class Result(NamedTuple):
    """A run that was `stopped` at the cap is credited with all the draws it was asked for, as independent ones."""

    ess: float
    seconds: float
    compiling: float
    stopped: bool = False


def lagged(data: bs.Data) -> tuple[np.ndarray, np.ndarray]:
    columns = [signal[4 - k : -k, 0] for signal in (data.y, data.u) for k in range(1, 5)]
    return np.column_stack(columns), data.y[4:, 0]


def smallest_ess(draws: np.ndarray) -> float:
    return min(float(arviz.ess(draws[..., k])) for k in range(draws.shape[-1]))


def armax(past: jax.Array, y: jax.Array) -> None:
    ab = numpyro.sample("ab", dist.Normal(0, 3).expand([8]))
    c = numpyro.sample("c", dist.Normal(0, 1).expand([4]))
    sigma = numpyro.sample("sigma", dist.LogNormal(0, 2))

    def step(earlier: jax.Array, w: jax.Array) -> tuple[jax.Array, jax.Array]:
        e = w - (c * earlier).sum()
        return jnp.concatenate([e[None], earlier[:-1]]), e

    numpyro.sample("e", dist.Normal(0, sigma), obs=jax.lax.scan(step, jnp.zeros(4), y - past @ ab)[1])


def run_numpyro(data: bs.Data, iterations: int, cap: float) -> Result:
    """In a process of its own, since nothing else can stop compiled code."""
    context = multiprocessing.get_context("spawn")
    reader, writer = context.Pipe(duplex=False)
    worker = context.Process(target=_numpyro_worker, args=(data, iterations, writer))
    worker.start()
    writer.close()
    try:
        compiling = reader.recv()
        if not reader.poll(cap):
            return Result(CORES * iterations, cap, compiling, stopped=True)
        draws, seconds = reader.recv()
        return Result(smallest_ess(draws), seconds, compiling)
    finally:
        worker.kill()
        worker.join()


def _numpyro_worker(data: bs.Data, iterations: int, results: Any) -> None:
    def chain(key: jax.Array, past: jax.Array, y: jax.Array) -> jax.Array:
        kernel = NUTS(armax, init_strategy=init_to_value(values=START))
        mcmc = MCMC(kernel, num_warmup=iterations, num_samples=iterations, progress_bar=False)
        mcmc.run(key, past, y)
        return jnp.column_stack(list(mcmc.get_samples().values()))

    def run(seed: int) -> np.ndarray:
        with jax.enable_x64(True):
            return np.asarray(compiled(jax.random.key(seed), *lagged(data)))

    began = time.perf_counter()
    with jax.enable_x64(True):
        compiled = jax.jit(chain).lower(jax.random.key(0), *lagged(data)).compile()
    ready = time.perf_counter()
    results.send(ready - began)
    with ThreadPoolExecutor(CORES) as pool:
        draws = np.array(list(pool.map(run, range(CORES))))
    results.send((draws, time.perf_counter() - ready))


def build_stan(path: Path, code: str) -> tuple[Any, float]:
    """The compiled model and the seconds that took, or None where CmdStan is not installed."""
    try:
        import cmdstanpy

        cmdstanpy.cmdstan_path()
    except (ImportError, ValueError):
        return None, 0.0
    if not shutil.which("make"):
        return None, 0.0
    path.write_text(code)
    began = time.perf_counter()
    return cmdstanpy.CmdStanModel(stan_file=path, stanc_options={"O1": True}), time.perf_counter() - began


def run_stan(model: Any, compiling: float, data: bs.Data, iterations: int, cap: float) -> Result:
    past, y = lagged(data)
    with tempfile.TemporaryDirectory() as folder:
        try:
            fit = model.sample(
                {"N": len(y), "past": past, "y": y},
                chains=CORES,
                iter_warmup=iterations,
                iter_sampling=iterations,
                metric="dense_e",
                inits=START,
                seed=0,
                timeout=cap,
                output_dir=folder,
                show_progress=False,
            )
        except TimeoutError:
            return Result(CORES * iterations, cap, compiling, stopped=True)
        draws = fit.draws().swapaxes(0, 1)[..., len(fit.metadata.method_vars) :]
        ess = smallest_ess(draws[..., np.ptp(draws, axis=(0, 1)) > 0])
        logs = [path.read_text() for path in Path(folder).glob("*.csv")]
    # Stan's own clock leaves out the reading and writing of its files.
    seconds = max(float(re.findall(r"([\d.]+) seconds \(Total\)", log)[0]) for log in logs)
    return Result(ess, seconds, compiling)
