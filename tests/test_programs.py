"""Compiled code is kept for as long as the process has room for it."""

import mmap
import sys

import numpy as np
import pytest

from bayes_sysid.runtime import programs


def test_programs_are_forgotten_when_mappings_run_short_but_not_over_and_over(monkeypatch):
    monkeypatch.setattr(programs, "_programs", programs._Programs())
    sizes, traced = range(1, programs.FEWEST_PROGRAMS + 2), []

    @programs.compiled
    def doubled(x):
        traced.append(len(x))
        return 2 * x

    def run(share, sizes):
        monkeypatch.setattr(programs, "share_of_mappings", lambda: share)
        traced.clear()
        assert [np.asarray(doubled(np.ones(size))).sum() for size in sizes] == [2 * size for size in sizes]
        return traced

    assert run(0.5, [*sizes, 1]) == list(sizes)
    assert run(0.9, [1, 2]) == []
    assert run(0.9, [99, 1, 2, 1, 2]) == [99, 1, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits them")
def test_mappings_are_counted_against_the_limit():
    with open("/proc/sys/vm/max_map_count") as file:
        before, limit = programs.share_of_mappings(), int(file.read())
    held = [mmap.mmap(-1, 1) for _ in range(2000)]
    assert (programs.share_of_mappings() - before) * limit == pytest.approx(len(held), rel=0.1)
