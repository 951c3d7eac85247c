"""Reproduce the rates in Table 2 of arXiv:2609.08740: python examples/paper_rates.py

Each bound falls as (ln N)^p / sqrt(N). The script evaluates the bounds at two very large N, and solves for p.
For one model p comes out a little low, because a constant stands beside ln N and fades slowly. The script
then shows what the bounds are at practical N.
"""

import math
from dataclasses import replace

import numpy as np

import bayes_sysid as bs
from bayes_sysid.certification import DataBounds, PredictorBounds, mixing_gap, samples_needed
from bayes_sysid.certification.paper import single
from bayes_sysid.certification.paper.theorem import Theorem

# x+ = a x + b y + c u predicts y, under a uniform prior on |a| <= 0.5, |b| <= 0.3, |c| <= 0.5.
FAMILY = PredictorBounds.from_state_space(decay=0.5, b_norm=math.hypot(0.3, 0.5), c_norm=1.0)
DIAMETER = 2 * math.hypot(0.5, 0.3, 0.5)
CASES = [  # noise, loss, and the paper's p for the posterior and for a single model
    ("uniform", "norm", 0, 1),
    ("uniform", "quadratic", 0, 1),
    ("gaussian", "norm", 1, 2),
    ("gaussian", "quadratic", 1.5, 2.5),
]


def data_bounds(noise: str) -> DataBounds:
    return DataBounds.from_generator(bs.Generator(0.5, [0.2, 0.4], [1, 0], 0.01 * np.eye(2), noise=noise))


def bounds(n: float, data: DataBounds, loss: str) -> np.ndarray:
    """Corollary 3.2, and the oracle inequality (12) for one draw, of which (13) and (14) are multiples."""
    case = {"n": n, "loss": loss, "data": data, "predictors": FAMILY, "form": "corollary", "sharp_psi": True}
    upper = Theorem.at_confidence(0.95, uses=2, **case)
    lam = upper.theory_temperature()
    excess = single.gibbs_excess(
        single.local_shrunken(dimension=3, diameter=DIAMETER, shrink=n**-0.5),
        upper_moment=upper.log_moment(lam),
        lower_moment=replace(upper, sign=-1).log_moment(lam),
        lam=lam,
        slope=single.risk_slope(loss, data, FAMILY),
    )
    return np.array([mixing_gap(kl=10, **case), excess])


def main() -> None:
    small, large = 1e200, 1e300
    print(f"{'p in (ln N)^p / sqrt(N)':26}{'posterior':>10}{'paper':>7}{'one model':>12}{'paper':>7}")
    for noise, loss, posterior, one in CASES:
        low, high = (bounds(n, data_bounds(noise), loss) * math.sqrt(n) for n in (small, large))
        p = np.log(high / low) / math.log(math.log(large) / math.log(small))
        print(f"{noise + ', ' + loss:26}{abs(p[0]):10.2f}{posterior:7g}{p[1]:12.2f}{one:7g}")

    print(f"\n{'Best form, KL = 10, 95%':26}{'N = 1e3':>10}{'1e6':>10}{'1e9':>10}   N for a gap of 0.01")
    for noise, loss, *_ in CASES:
        best = {"form": "sharp"} if noise == "uniform" else {"rescale": True, "sharp_psi": True}
        case = {"kl": 10, "loss": loss, "data": data_bounds(noise), "predictors": FAMILY, **best}
        gaps = "".join(f"{mixing_gap(n=n, **case):10.3g}" for n in (1e3, 1e6, 1e9))
        print(f"{noise + ', ' + loss:26}{gaps}   {samples_needed(0.01, **case):.2g}")


if __name__ == "__main__":
    main()
