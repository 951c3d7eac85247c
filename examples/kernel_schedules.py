"""Kernel ridge regression under the two theorems' schedules: python examples/kernel_schedules.py [PICTURE]

Theorem 1.1 lets the number of independent pairs grow. Theorem 1.2 keeps the points and lets the noise fall as
1 / t. Its ridge t^-p needs 0 < p < 2. At p = 0 the bias stays for ever. Past p = 2 the error can grow as the
noise falls, until the penalty drops below the Gram matrix's least eigenvalue. Crowded points put that off.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import bayes_sysid as bs
from bayes_sysid.certification import ridge_certificate

SMOOTH = bs.KernelRegression("gaussian", length_scale=0.5)
ROUGH = bs.KernelRegression("matern", smoothness=0.5, length_scale=1.0)
ANCHORS, HEIGHTS = np.array([[-0.6], [0.5]]), np.array([[1.0], [-0.8]])


def truth(x: np.ndarray) -> np.ndarray:
    """A sum of two of SMOOTH's kernels."""
    return np.exp(-2 * (x - ANCHORS.T) ** 2) @ HEIGHTS


def growing_sample(rows: int, rng: np.random.Generator) -> float:
    """|f - truth| in the kernel's norm, from the reproducing property."""
    x = rng.uniform(-1, 1, (rows, 1))
    data = bs.Data(truth(x) + rng.uniform(-0.5, 0.5, x.shape), x)
    fit = bs.kernel_ridge(SMOOTH, data, ridge=bs.ridge_schedule(rows=rows, exponent=0.3))
    return float(np.sqrt(fit.norm**2 + np.sum(HEIGHTS * (truth(ANCHORS) - 2 * fit.model(ANCHORS)))))


def falling_noise(structure: bs.KernelRegression, x: np.ndarray, t: float, ridge: float) -> bs.Certificate:
    clean = truth(x[:, None])[:, 0]
    data = bs.Data(clean + (-1.0) ** np.arange(len(x)) / t, x)
    return ridge_certificate(bs.kernel_ridge(structure, data, ridge=ridge), noise_free=clean)


def main(picture: str = "kernel_schedules.png") -> None:
    figure = Figure(figsize=(13, 4.2), layout="constrained")
    first, *others = figure.subplots(1, 3)

    rng, sizes = np.random.default_rng(0), 10 ** np.arange(1, 7)
    errors = [growing_sample(int(rows), rng) for rows in sizes]
    first.loglog(sizes, errors, "o-", label="ridge = $N^{-0.3}$")
    first.set(title="Theorem 1.1: more pairs", xlabel="pairs N", ylabel="distance in the kernel's norm")
    first.legend()
    print("Theorem 1.1, N = 10 to 1e6:", *(f"{error:.3g}" for error in errors))

    crowded = np.r_[0, 0.5 ** np.arange(31)]
    for axes, title, structure, x, precisions in (
        (others[0], "6 even points", SMOOTH, np.linspace(-1, 1, 6), np.geomspace(1, 1e5, 21)),
        (others[1], "32 crowded points", ROUGH, crowded, np.geomspace(10, 1e5, 17)),
    ):
        print(f"Theorem 1.2, {title}, t = {precisions[0]:g} to {precisions[-1]:g}")
        for power in (0, 1, 4):
            inside = 0 < power < 2
            ridges = [
                bs.ridge_schedule(precision=t, exponent=power) if inside else t**-power for t in precisions
            ]
            found = [falling_noise(structure, x, t, r) for t, r in zip(precisions, ridges, strict=True)]
            label = f"p = {power}, {'inside' if inside else 'outside'} the schedule"
            (line,) = axes.loglog(precisions, [c.empirical for c in found], label=label)
            axes.loglog(precisions, [c.bound for c in found], ":", color=line.get_color())
            print(f"  {label:30}", *(f"{c.empirical:9.3g}" for c in found[::4]))
        axes.set(title=f"Theorem 1.2: {title}", xlabel="precision t (noise 1 / t, ridge $t^{-p}$)")
    others[0].legend(title="dotted: the certified bound", loc="lower left", fontsize=9, title_fontsize=9)
    figure.savefig(picture, dpi=110)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
