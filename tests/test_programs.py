"""Compiled code is shared between threads, is kept within a limit, and has its traces kept by the command."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import jax
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import bayes_sysid as bs
from bayes_sysid.core.design import Design
from bayes_sysid.core.problem import _template
from bayes_sysid.core.protocols import Dims
from bayes_sysid.runtime import kept_traces, programs
from bayes_sysid.runtime.batches import map_rows
from bayes_sysid.runtime.threads import _serial_algebra, float64, in_threads


def test_threads_share_one_trace():
    traced = []

    @programs.compiled
    def doubled(x):
        traced.append(len(x))
        return 2 * x

    sizes = [3, 3, 3, 4, 3, 4]
    assert in_threads(lambda size: float(doubled(np.ones(size)).sum()), sizes, True) == [
        2 * size for size in sizes
    ]
    assert sorted(traced) == [3, 4]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits them")
def test_a_program_that_is_forgotten_gives_its_memory_mappings_back(monkeypatch):
    monkeypatch.setattr(programs, "_program", lru_cache(2)(programs._Program))
    cubed, counts = programs.compiled(lambda x: jax.numpy.sin(x @ x) @ x), []
    for size in range(2, 26):
        cubed(np.eye(size)).block_until_ready()
        if size in (5, 25):
            gc.collect()
            counts.append(len(Path("/proc/self/maps").read_text().splitlines()))
    assert counts[1] - counts[0] < 40  # the twenty programs have taken at least three each


def test_rows_keep_their_types_and_shapes_over_several_batches():
    x = np.arange(600.0).reshape(300, 2)
    found = map_rows(lambda k, row: {"outer": k * row[:, None] * row[None], "odd": row[0] % 4 > 0}, 2.0, x)
    np.testing.assert_array_equal(found["outer"], 2 * x[:, :, None] * x[:, None])
    assert found["odd"].dtype == bool and found["odd"].tolist() == [False, True] * 150


def test_a_kept_trace_serves_only_for_the_same_call_of_the_package_s_own_code(monkeypatch, tmp_path):
    monkeypatch.setattr(kept_traces, "folder", tmp_path)

    def radius(max_pole):
        programs._light_program.cache_clear()
        structure, poles = bs.StateSpace(1, max_pole=max_pole), {"pole_coordinates": np.full((1, 1, 1), 20.0)}
        return abs(
            map_rows(
                _template, Design(structure, Dims(1, 1, 1.0), 1, False, True), poles, np.zeros(1), light=True
            ).A.item()
        )

    assert (radius(0.5), radius(0.7)) == pytest.approx((0.5, 0.7))
    assert len(kept := list(tmp_path.glob("*-cache"))) == 2
    dates = [int.from_bytes(path.read_bytes(), "little") for path in tmp_path.glob("*-atime")]
    assert len(dates) == 2 and min(dates) > 0  # or JAX would drop these entries before any other
    map_rows(lambda _, row: row, None, np.zeros(1))
    assert len(list(tmp_path.glob("*-cache"))) == 2

    with monkeypatch.context() as patch:
        patch.setattr(bs.StateSpace, "template", None)  # which a new trace would call
        assert (radius(0.5), radius(0.7)) == pytest.approx((0.5, 0.7))
    for path in kept:
        path.write_bytes(b"damaged")
    assert radius(0.5) == pytest.approx(0.5)


def test_any_thread_holds_blas_to_one_core_and_lets_it_go():
    def counts():
        return [own["num_threads"] for own in threadpool_info() if own["filepath"] in ours]

    ours = [library.filepath for library in _serial_algebra.libraries]
    before = counts()
    with ThreadPoolExecutor(1) as other:
        for _ in range(2):
            assert set(float64(counts)()) == set(other.submit(float64(counts)).result()) == {1}
            assert counts() == before
