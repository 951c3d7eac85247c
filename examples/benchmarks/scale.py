"""Time and memory as the job grows: python scale.py [CASE ...]

Each case runs in a process of its own, with no compilation cache. Times are in seconds, memory in GB.
"""

import itertools
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from helpers import ROOT
from scipy import linalg, signal
from systems import s4_record

import bayes_sysid as bs
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.runtime.programs import map_rows
from bayes_sysid.sampling.density import potential_and_gradient
from bayes_sysid.solvers.choice import build_solver


def timed(job: Callable[..., Any], *args: Any, **options: Any) -> tuple[Any, float]:
    began = time.perf_counter()
    return job(*args, **options), time.perf_counter() - began


def peak_memory() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def rows() -> None:
    """Warm fits and certificates on S4."""
    bs.certify(bs.fit(bs.StateSpace(4), s4_record(1000, 1)))
    for count in 10 ** np.arange(3, 8):
        post, fitting = timed(bs.fit, bs.StateSpace(4), s4_record(count, 0))
        certifying = timed(bs.certify, post)[1]
        print(f"{count:>8} rows: fit {fitting:.1f}, certify {certifying:.1f}, memory {peak_memory():.2f}")


def channels() -> None:
    """Order 8 with three inputs and three outputs, 10,000 rows, compiling included."""
    for seed in range(3):
        rng = np.random.default_rng(seed)
        A, B, C, K = (rng.normal(size=shape) for shape in [(8, 8), (8, 3), (3, 8), (8, 3)])
        A *= 0.9 / np.abs(np.linalg.eigvals(A)).max()
        while np.abs(np.linalg.eigvals(A - K @ C)).max() > 0.92:
            K *= 0.8
        w = rng.normal(size=(10**4, 6)) * [1, 1, 1, 0.5, 0.5, 0.5]
        y = signal.dlsim((A, np.hstack([B, K]), C, np.eye(3, 6, k=3), 1), w)[1]
        post, seconds = timed(bs.fit, bs.StateSpace(8), bs.Data(y, w[:, :3]))
        print(f"order 8, 3 x 3, system {seed}: {seconds:.0f}, {str(post.diagnostics).splitlines()[0]}")


def taps() -> None:
    """FIR with 500 taps on 100,000 rows: the first fit, a second, and its certificate."""
    for seed in range(2):
        u, e = np.random.default_rng(seed).normal(size=(2, 10**5))
        data = bs.Data(signal.lfilter([0, 0.1, 0.05], [1, -1.96, 0.9704], u) + e, u)
        post, seconds = timed(bs.fit, bs.FIR(500), data)
        print(f"500 taps: {seconds:.1f}, {str(post.diagnostics).splitlines()[0]}")
    print(f"500 taps: certify {timed(bs.certify, post)[1]:.1f}")


def repeated() -> None:
    """A hundred fits of records of different lengths."""
    for index in range(100):
        seconds = timed(bs.fit, bs.StateSpace(4), s4_record(1000 + 37 * index, index))[1]
        if index in (0, 1, 9, 99):
            maps = len(Path("/proc/self/maps").read_text().splitlines())
            print(f"fit {index + 1}: {seconds:.1f}, memory {peak_memory():.3f}, memory maps {maps}")


def growth() -> None:
    """A usual size and ten times that, each in a fresh process: reading a file, or a fit with its scores and bound."""
    for name, (_, usual) in GROWING.items():
        for size in (usual, 10 * usual):
            subprocess.run([sys.executable, "-u", __file__, "--here", "grown", name, str(size)], check=True)


def bank(rows: int, inputs: int = 1, outputs: int = 1, pairs: int = 1, seed: int = 0) -> bs.Data:
    """`pairs` of resonant poles, spread over the frequencies, with random gains and white innovations."""
    rng, noise = np.random.default_rng(0), np.random.default_rng([1, seed])
    turns = np.pi * (np.arange(pairs) + 0.5) / pairs / 1.1
    A = linalg.block_diag(*[0.9 * np.array([[np.cos(t), np.sin(t)], [-np.sin(t), np.cos(t)]]) for t in turns])
    C = rng.normal(size=(outputs, 2 * pairs))
    B = np.hstack([rng.normal(size=(2 * pairs, inputs)), 0.5 * A @ np.linalg.pinv(C)])
    w = noise.normal(size=(rows, inputs + outputs))
    return bs.Data(signal.dlsim((A, B, C, np.eye(outputs, inputs + outputs, inputs), 1), w)[1], w[:, :inputs])


GROWING: dict[str, tuple[Any, int]] = {
    "rows of a file": (None, 10**5),
    "order": (lambda n: (bs.StateSpace(n), [bank(5000, pairs=n // 2)]), 2),
    "inputs": (lambda n: (bs.StateSpace(2), [bank(5000, inputs=n)]), 2),
    "outputs": (lambda n: (bs.StateSpace(2), [bank(5000, outputs=n)]), 1),
    "records": (lambda n: (bs.StateSpace(2), [bank(500, seed=k) for k in range(n)]), 3),
    "taps": (lambda n: (bs.FIR(n), [bank(5000)]), 50),
    "rows of a kernel regression": (
        lambda n: (bs.KernelRegression(na=2, nb=2, lead_in=0.2), [bank(n)]),
        2000,
    ),
}


def grown(name: str, size: str) -> None:
    if make := GROWING[name][0]:
        structure, records = make(int(size))
        post, fitting = timed(bs.fit, structure, records)
        using = timed(bs.compare, post, records[0])[1] + timed(bs.certify, post)[1]
        found = f"fit {fitting:.0f}, compare and certify {using:.0f}, converged {post.diagnostics.converged}"
    else:
        with tempfile.TemporaryDirectory() as folder:
            np.savetxt(f"{folder}/log.csv", np.random.default_rng(0).normal(size=(int(size), 3)), "%.6f", ",")
            found = f"read {timed(bs.read, f'{folder}/log.csv', inputs=[0, 1], outputs=2)[1]:.1f}"
    print(f"{name} {size}: {found}, memory {peak_memory():.2f}")


def gradients() -> None:
    """Microseconds for a gradient at 1,000 rows. A new JAX must bring no cliff on either evaluator."""
    for order, evaluator in itertools.product((2, 4, 8), ("lag sums", "recursion")):
        solver = build_solver(build_problem(bs.StateSpace(order), s4_record(1000, 0)), evaluator)
        arguments = potential_and_gradient, solver, np.full((128, solver.size), 0.2)
        print(
            f"order {order}, {evaluator}: {min(timed(map_rows, *arguments)[1] for _ in range(4)) / 128e-6:.0f}"
        )


def warm_fit() -> None:
    seconds = [timed(bs.fit, bs.StateSpace(4), s4_record(10**4, 0), draws=1000)[1] for _ in range(6)]
    print(f"{len(os.sched_getaffinity(0))} cores: {np.median(seconds[1:]):.2f}")


def cores() -> None:
    for allowed in ("0", "0,1"):
        subprocess.run(["taskset", "-c", allowed, sys.executable, __file__, "--here", "warm_fit"], check=True)


def command() -> None:
    """The whole command, on the record that DRYER names or else the heater example."""
    record = os.environ.get("DRYER")
    arguments = [record, "--inputs", "0", "--outputs", "1", "--order", "4"]
    if not record:
        arguments = [
            str(ROOT / "heater.csv"),
            "--inputs",
            "1",
            "--outputs",
            "2",
            "--order",
            "2",
        ]
    with tempfile.TemporaryDirectory() as folder:
        fit = ["fit", *arguments, "--model", "ss", "--out", f"{folder}/run", "--force"]
        for name, line in [("--help", ["--help"]), ("cold", fit), ("cached", fit), ("cached", fit)]:
            options = {"env": {**os.environ, "XDG_CACHE_HOME": folder}, "capture_output": True, "check": True}
            seconds = timed(subprocess.run, [sys.executable, "-m", "bayes_sysid", *line], **options)[1]
            print(
                f"{name}: {seconds:.1f}, memory {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6:.2f}"
            )


CASES = {case.__name__: case for case in (rows, channels, taps, repeated, growth, gradients, cores, command)}

if __name__ == "__main__":
    warnings.simplefilter("ignore", bs.SysIdWarning)
    if sys.argv[1:2] == ["--here"]:
        {**CASES, "warm_fit": warm_fit, "grown": grown}[sys.argv[2]](*sys.argv[3:])
    else:
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
        for name in sys.argv[1:] or CASES:
            subprocess.run([sys.executable, "-u", __file__, "--here", name], check=True)
