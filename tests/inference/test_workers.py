"""Fits in threads, in other processes, and in programs that have no console."""

import multiprocessing
import sys
import time
import uuid
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax
import pytest
from distributed import Client, LocalCluster
from plants import lag_record

import bayes_sysid as bs
from bayes_sysid.runtime.threads import in_threads


def noisy_job(item):
    time.sleep(0.05)
    warnings.warn(f"about {item}", bs.ConvergenceWarning, stacklevel=1)
    return uuid.uuid4()


@pytest.mark.slow
def test_warnings_come_back_from_other_processes():
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with pool, pytest.warns(bs.ConvergenceWarning) as caught:
        bs.map_jobs(noisy_job, "aab", pool)
    assert [str(w.message) for w in caught] == ["Job 0: about a", "Job 1: about a", "Job 2: about b"]


def test_dask_runs_equal_jobs_again_and_keeps_each_threads_warnings():
    options = {"n_workers": 1, "threads_per_worker": 3, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(**options) as cluster,
        Client(cluster) as client,
        pytest.warns(bs.SysIdWarning) as caught,
    ):
        results = bs.map_jobs(noisy_job, "aaabc", client.get_executor())
    assert len(set(results)) == 5
    found = [str(w.message) for w in caught if w.category is bs.ConvergenceWarning]
    assert found == [f"Job {index}: about {item}" for index, item in enumerate("aaabc")]


def test_threads_keep_the_callers_default_device():
    def device(_):
        return jax.default_device.value

    with jax.default_device(chosen := jax.devices()[-1]), ThreadPoolExecutor(2) as pool:
        assert in_threads(device, range(3)) == bs.map_jobs(device, range(3), pool) == [chosen] * 3
    assert in_threads(device, range(3)) == [None] * 3


@pytest.mark.parametrize("progress", [None, True])
def test_a_fit_needs_no_stderr(progress, monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert bs.select([bs.FIR(20)], lag_record(), progress=progress).best.diagnostics.converged
