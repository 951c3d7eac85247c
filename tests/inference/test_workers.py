"""Fits in threads, in other processes, and in programs that have no console."""

import multiprocessing
import sys
import time
import uuid
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import dask
import jax
import jobs
import pytest
from distributed import Client, KilledWorker, LocalCluster
from plants import lag_record

import bayes_sysid as bs
from bayes_sysid.runtime.threads import in_threads

SPAWN = multiprocessing.get_context("spawn")
ONE_WORKER = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}


def noisy_job(item):
    time.sleep(0.05)
    warnings.warn(f"about {item}", bs.ConvergenceWarning, stacklevel=1)
    return uuid.uuid4()


@pytest.mark.slow
def test_warnings_come_back_from_other_processes():
    pool = ProcessPoolExecutor(1, SPAWN)
    with pool, pytest.warns(bs.ConvergenceWarning) as caught:
        bs.map_jobs(noisy_job, "aab", pool)
    assert [str(w.message) for w in caught] == ["Job 0: about a", "Job 1: about a", "Job 2: about b"]


@pytest.mark.slow
def test_dask_runs_equal_jobs_again_and_keeps_each_threads_warnings():
    with (
        LocalCluster(**ONE_WORKER, threads_per_worker=3) as cluster,
        Client(cluster) as client,
        pytest.warns(bs.SysIdWarning) as caught,
    ):
        results = bs.map_jobs(noisy_job, "aaabc", client.get_executor())
    assert len(set(results)) == 5
    found = [str(w.message) for w in caught if w.category is bs.ConvergenceWarning]
    assert found == [f"Job {index}: about {item}" for index, item in enumerate("aaabc")]


def test_an_error_that_does_not_unpickle_breaks_no_pool():
    with ProcessPoolExecutor(1, SPAWN) as pool:
        with pytest.warns(UserWarning, match="Job 1: before the error"):
            stuck, plain, sound = bs.map_jobs(jobs.troubled, ["one way", "plain", "a"], pool)
        assert pool.submit(abs, -1).result() == 1
    assert isinstance(stuck, RuntimeError) and str(stuck) == "OneWay: this is stuck"
    assert isinstance(plain, KeyError) and sound == ("a", None)


def test_a_dying_worker_costs_only_its_own_job():
    items = ["die", "a", "b", "die", "c", "d"]
    with ProcessPoolExecutor(2, SPAWN, jobs.set_mark, ["ready"]) as pool:
        results = bs.map_jobs(jobs.troubled, items, pool)
        assert bs.map_jobs(jobs.troubled, "e", pool) == [("e", "ready")]
    for item, result in zip(items, results, strict=True):
        assert isinstance(result, BrokenProcessPool) if item == "die" else result == (item, "ready")


@pytest.mark.slow
def test_dask_retries_and_survives_a_tracer_error_and_a_dying_worker(tmp_path):
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(**ONE_WORKER, threads_per_worker=2) as cluster,
        Client(cluster) as client,
    ):
        assert bs.map_jobs(jobs.fails_once, [tmp_path / "a"], client.get_executor(retries=1)) == ["done"]
        assert isinstance(bs.map_jobs(jobs.fails_once, [tmp_path / "b"], client.get_executor())[0], OSError)
        tracer, sound = bs.map_jobs(jobs.troubled, ["tracer", "a"], client.get_executor())
        assert "TracerBoolConversionError" in str(tracer) and sound == ("a", None)
        dead, *others = bs.map_jobs(jobs.troubled, ["die", *"abc"], client.get_executor())
        assert isinstance(dead, KilledWorker) and others == [(item, None) for item in "abc"]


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
