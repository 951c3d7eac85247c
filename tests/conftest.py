"""Posteriors that many tests share. Compiling is most of a fit's cost, so reuse these structures where possible."""

import gc
import os

import arviz  # noqa: F401  Before the workers start: 0.23 fails if two processes write its daily stamp at once
import jax
import numpyro  # noqa: F401  Before any of its submodules, since ArviZ 1.x leaves it loaded lazily
import pytest
from plants import TWO_BY_TWO, armax_record, lag_record, record_of

import bayes_sysid as bs
from bayes_sysid.runtime.programs import COMPILER_OPTIONS

# The tests' records are small, so unoptimised machine code saves more in compiling than it costs in running.
# The tests' own compiled functions get the package's quicker code generator too, where JAX has it.
EMITTERS = " --xla_cpu_use_fusion_emitters=false" if "xla_cpu_use_fusion_emitters" in COMPILER_OPTIONS else ""
QUICK_COMPILING = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
os.environ.setdefault("XLA_FLAGS", QUICK_COMPILING + EMITTERS)
jax.config.update("jax_traceback_in_locations_limit", 0)  # pytest's deep stacks make these slow to record
gc.set_threshold(100_000, 20, 100)  # JAX's traces stay alive, and each full collection walks them all


def pytest_configure(config):
    """Workers that fill the machine get a core each. Their threads would only wait for one another."""
    worker = getattr(config, "workerinput", None)
    if worker and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        if worker["workercount"] >= len(cores):
            os.sched_setaffinity(0, {cores[int(worker["workerid"].removeprefix("gw")) % len(cores)]})


def pytest_collection_modifyitems(items):
    """The few long files go first, so that the workers finish together."""
    items.sort(key=lambda item: item.path.parent.name not in ("tests", "solvers"))


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Lets parallel workers share compiled code."""
    if not jax.config.jax_compilation_cache_dir:
        base = tmp_path_factory.getbasetemp()
        shared = base.parent if base.name.startswith("popen-") else base
        jax.config.update("jax_compilation_cache_dir", str(shared / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="session")
def ss_posterior():
    return bs.fit(bs.StateSpace(2), armax_record(), seed=0)


@pytest.fixture(scope="session")
def mimo_posterior():
    return bs.fit(bs.StateSpace(2), record_of(TWO_BY_TWO), seed=0)


@pytest.fixture(scope="session")
def fir_posterior():
    return bs.fit(bs.FIR(20), lag_record(), seed=0)
