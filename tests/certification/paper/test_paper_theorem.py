import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import bayes_sysid as bs
from bayes_sysid.certification import DataBounds, PredictorBounds, mixing_gap, samples_needed
from bayes_sysid.certification.paper.constants import Partition, error_gain, error_mixing, gaussian_psi2
from bayes_sysid.certification.paper.theorem import Theorem

pytestmark = pytest.mark.quick

NOISE = {
    case: DataBounds.from_generator(bs.Generator(0.5, [0.2, 0.4], [1, 0], 0.01 * np.eye(2), noise=noise))
    for case, noise in {"B": "uniform", "S": "gaussian"}.items()
}
FAMILY = PredictorBounds.from_state_space(decay=0.5, b_norm=math.hypot(0.3, 0.5), c_norm=1)
VARIANCE = 0.01 + 0.002 / 0.75
CASES = ["BL", "BQ", "SL", "SQ"]
RESCALED, SHARPER = {"rescale": True}, {"rescale": True, "sharp_psi": True}
SHARP = {"form": "sharp", "confidence": 0.975}  # delta = 0.025, as in the other rows, is spent only once
COROLLARY = {"form": "corollary"}


def setting(case):
    return {"data": NOISE[case[0]], "loss": "norm" if case[1] == "L" else "quadratic", "predictors": FAMILY}


def theorem(case, **options):
    return Theorem(**{"n": 10**6, "delta": 0.025, **setting(case), **options})


def test_worked_constants():
    B, S = NOISE["B"], NOISE["S"]
    found = [B.l1, B.mixing, FAMILY.l1, FAMILY.mixing, B.noise_size, S.psi2]
    assert_allclose(found, [1.894427, 1.788854, 1.166190, 2.332381, 0.2449490, 0.2], rtol=5e-7)
    assert_allclose([error_gain(B, FAMILY), error_mixing(B, FAMILY)], [4.103690, 8.293525], rtol=5e-7)


@pytest.mark.parametrize(
    ("case", "row"),
    [
        ("BL", [1, 25.68640, 1.082313, 730.0159, 1, 26.76871]),
        ("BQ", [2.010389, 103.8158, 2.175871, 363.1217, 1, 105.9917]),
        ("SL", [1, 2.002317e19, 4.454438e19, 8.268324e-7, 16, 5.594597e17]),
        ("SQ", [55.47395, 6.161850e22, 2.471053e21, 1.512401e-8, 502.9965, 5.594597e17]),
    ],
)
def test_worked_constants_of_each_case(case, row):
    t, r = theorem(case), {"SL": 1, "SQ": 1.5}.get(case, 0)
    c, L_c = t.constants(), 1e3 / t.theory_temperature() / math.log(1e6) ** r
    found = [*np.exp([c.L, c.Q2, c.Q1]), t.gap(10).inverse_temperature, L_c, math.exp(c.C)]
    assert_allclose(found, row, rtol=5e-7)


@pytest.mark.parametrize(
    ("case", "options", "gaps", "crossings"),
    [
        ("BL", {}, [1.18703, 0.0375040, 0.00118595], [6.94, 5.05]),
        ("BL", COROLLARY, [1.27938, 0.0404576, 0.00127938], [7.01, 5.11]),
        ("BL", SHARP, [0.167404, 0.00526064, 1.66323e-4], [5.24, 3.34]),
        ("BQ", {}, [2.38639, 0.0753977, 0.00238422], [7.55]),
        ("BQ", COROLLARY, [3.78463, 0.119681, 0.00378463], [7.95]),
        ("BQ", SHARP, [0.336547, 0.0105759, 3.34374e-4], [5.84]),
        ("SL", {}, [2.22722e16, 4.45444e13, 6.68176e10], [24.84, 22.95]),
        ("SL", COROLLARY, [1.95536e18, 1.23668e17, 5.86607e15], [45.74, 43.81]),
        ("SL", RESCALED, [274.210, 13.1072, 0.566051], [12.54, 10.52]),
        ("SL", SHARPER, [14.0473, 0.628836, 0.0265889], [9.70, 7.64]),
        ("SQ", {}, [9.28314e17, 2.47105e15, 4.44097e12], [28.97]),
        ("SQ", COROLLARY, [1.61562e20, 1.44505e19, 8.39501e17], [50.90]),
        ("SQ", RESCALED, [11580.9, 737.535, 38.1740], [16.66]),
        ("SQ", SHARPER, [594.699, 35.3841, 1.79313], [13.77]),
    ],
)
def test_worked_gaps(case, options, gaps, crossings):
    options = {"kl": 10, "confidence": 0.95, **setting(case), **options}
    assert [float(f"{mixing_gap(n=n, **options):.6g}") for n in (1e3, 1e6, 1e9)] == gaps
    for target, crossing in zip([VARIANCE, math.sqrt(VARIANCE)], crossings, strict=False):
        assert round(math.log10(samples_needed(target, **options)), 2) == crossing


def test_samples_needed_is_the_first_that_suffices():
    options = {"kl": 10, **setting("BQ")}
    n = samples_needed(0.1, **options)
    assert mixing_gap(n=n, **options) <= 0.1 < mixing_gap(n=n - 1, **options)
    assert samples_needed(1e9, **options) == 2
    assert samples_needed(1e-200, **options) == math.inf


def test_rescaling_removes_the_units():
    loud = {"n": 1e6, "kl": 10, **setting("SL"), "data": replace(NOISE["S"], psi2=2.0)}
    assert mixing_gap(**loud) == math.inf
    assert_allclose(mixing_gap(**loud, rescale=True), 131.072, rtol=1e-5)
    least = (2 * math.sqrt((10 + math.log(40)) * 103.8158) + 2.175871) / 1e3  # from the worked Q2 and Q1
    assert_allclose(mixing_gap(n=1e6, kl=10, **setting("BQ"), **COROLLARY, rescale=True), least, rtol=1e-6)


def plain_moment(case, lam, sign, mass, a_cell, t_cell, n=10**6, delta=0.025):
    """J from the paper's building blocks Cb, Cu and Cub, with no logarithms and no Q1 or Q2."""
    data, a = NOISE[case[0]], FAMILY.l1
    g, b, psi, mu = data.l1, data.noise_size, data.psi2, 2 * lam
    Ge = (1 + a_cell) * g
    X = Ge + 2 * (t_cell * g + (1 + a_cell) * data.mixing)

    def Cb(mu, L, b):
        return np.array([mu * L * b * t_cell * g / n, (mu * L * X * b) ** 2 / (2 * n)])

    if case[0] == "B":
        C = Cb(mu, 1 if case == "BL" else 2 * Ge * b, b)
    else:
        L = 1 if case == "SL" else 12 * (1 + a) * g * psi * math.sqrt(math.log(3 * n * n / (2 * delta)))
        P = [math.exp((s * psi) ** 2 / 4 + s * psi * math.sqrt(math.log(2))) for s in (a * g, g)]
        Cu1, Cu2 = P[0] + P[1], g * (a * a * P[0] + P[1])
        C = Cb(2 * mu, L, 2 * math.sqrt(2) * math.log(n) / g) / 2
        C += (32 * (mu * L) ** 2 * Cu1 + 4 * mu * L * Cu2 * math.log(n)) / n
        C += (case == "SQ" and sign == 1) * mu * L * L / (2 * n)
    return math.log((1.5 if case == "SQ" else 1) / delta) + special.logsumexp(C, b=mass, axis=1).sum() / 2


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("case", CASES)
def test_moment_matches_the_building_blocks(case, sign):
    uniform = theorem(case, sign=sign, sharp_psi=True)
    lam = uniform.gap(10).inverse_temperature
    cells = Partition([0.7, 0.3], [0.4, 1.1], [0.5, 2.0])
    whole = plain_moment(case, lam, sign, 1.0, np.array([FAMILY.l1]), np.array([FAMILY.mixing]))
    assert_allclose(uniform.log_moment(lam), whole, rtol=1e-11)
    parts = plain_moment(case, lam, sign, cells.mass, cells.l1, cells.mixing)
    assert_allclose(replace(uniform, cells=cells).log_moment(lam), parts, rtol=1e-11)
    assert replace(uniform, cells=cells).gap(10).value <= (10 + parts) / lam < uniform.gap(10).value


@pytest.mark.parametrize("prior", [stats.uniform(-1, 2), stats.truncnorm(-2, 2, scale=0.5)])
def test_partition_closes_in_on_the_prior_mean_from_above(prior):
    def tap(low, high):
        return PredictorBounds.from_fir(np.maximum(-low, high))

    data, lam = NOISE["B"], 6000
    base = theorem("BL", form="sharp", predictors=tap(np.array([-1]), 1))
    rate = (lam * data.l1 * data.noise_size) ** 2 / 2e6
    exact = math.log(
        40 * integrate.quad(lambda x: prior.pdf(x) * math.exp(rate * (1 + abs(x)) ** 2), -1, 1)[0]
    )
    cdf = stats.norm(scale=0.5).cdf if prior.dist.name == "truncnorm" else None
    found = [
        replace(base, cells=Partition.of_box([-1], [1], tap, pieces=k, cdf=cdf)).log_moment(lam)
        for k in (4, 800)
    ]
    assert exact < found[1] < min(exact + 0.03, found[0]) and found[0] < base.log_moment(lam)


@pytest.mark.parametrize("form", ["theorem", "sharp"])
def test_moment_covers_an_exact_binomial_one(form):
    """y = 0, u is 0 or +-1, and the prediction is 1000 u. Leaving X unsquared would fail here."""
    data = DataBounds(l1=1, mixing=0, channels=1, noise_bound=1)
    t = theorem("BL", n=1000, form=form, data=data, predictors=PredictorBounds(l1=1000, mixing=0))
    lam = t.gap(0).inverse_temperature
    assert t.log_moment(lam) - t.confidence_term >= 1000 * math.log(math.cosh(lam / 2))
    assert stats.binom.cdf(500 - t.gap(0).value, 1000, 0.5) <= t.failure


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("n", [4, 1000, 10**9])
def test_corollary_is_never_below_the_theorem_at_its_lambda(case, n):
    """These constants refute the printed 64 in the corollary's denominator."""
    noise = {"noise_bound" if case[0] == "B" else "psi2": 1e-4}
    data = DataBounds(l1=10, mixing=90, channels=2, **noise)
    t = theorem(case, n=n, data=data, predictors=PredictorBounds(l1=1, mixing=1))
    assert t.log_moment(t.theory_temperature()) <= replace(t, form="corollary").gap(0).log_moment * (
        1 + 1e-12
    )


def test_lambda_stays_in_range():
    t = theorem("SL", n=3200, sharp_psi=True)
    assert t.log_moment(99.9) < t.log_moment(100.1) == math.inf
    assert theorem("SL", n=3, sharp_psi=True).gap(1e9).inverse_temperature < 3 / 32


@pytest.mark.parametrize("case", CASES)
def test_grids_and_signs_are_paid_for(case):
    options, t = {"n": 1e6, "kl": 10, **setting(case), **SHARPER}, theorem(case, **SHARPER)
    lam = t.gap(10).inverse_temperature
    assert_allclose(mixing_gap(**options, inverse_temperature=lam), mixing_gap(**options))
    assert_allclose(
        mixing_gap(**options, inverse_temperature=[lam / 100, lam]),
        mixing_gap(**options, inverse_temperature=lam, confidence=0.975),
    )
    assert_allclose(mixing_gap(**options, sign="both"), mixing_gap(**options, confidence=0.975))
    assert (mixing_gap(**options, sign=-1) < mixing_gap(**options)) == (case == "SQ")
    assert t.gap(77).value < t.gap_on_grid(77, t.temperature_grid()).value < 1.1 * t.gap(77).value


def test_lipschitz_losses():
    options = {"n": 1e6, "kl": 10, "predictors": FAMILY, "data": replace(NOISE["B"], channels=5, outputs=4)}
    norm = mixing_gap(**options, loss="norm")
    assert_allclose([mixing_gap(**options, loss="l1"), mixing_gap(**options, loss="huber")], [2 * norm, norm])


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    case=st.sampled_from(CASES),
    options=st.sampled_from([{}, COROLLARY, RESCALED, SHARPER]),
    n=st.integers(4, 10**12),
    kl=st.floats(0, 1e4),
    confidence=st.floats(0.01, 0.99),
)
def test_gap_grows_with_kl_and_confidence(case, options, n, kl, confidence):
    options = {"n": n, "kl": kl, "confidence": confidence, **setting(case), **options}
    floor = mixing_gap(**options) * (1 - 1e-12)
    assert mixing_gap(**options | {"kl": 2 * kl + 1}) >= floor > 0
    assert mixing_gap(**options | {"confidence": (1 + confidence) / 2}) >= floor


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("options", [{}, COROLLARY, RESCALED, {"inverse_temperature": 1e-3}])
def test_huge_constants_give_huge_gaps(case, options):
    options = {"n": 1000, "kl": 10, **setting(case), **options}
    data, noise = options["data"], "noise_bound" if case[0] == "B" else "psi2"
    for huge in (1e150, 1.7e308, math.inf):
        changes = [{"data": replace(data, **{name: huge})} for name in ("l1", "mixing")]
        changes += [{"data": replace(data, **{noise: min(huge, 1.7e308)})}, {"kl": huge}]
        changes += [{"predictors": PredictorBounds(l1=huge, mixing=t)} for t in (0, huge)]
        for change in changes:
            gap = mixing_gap(**options | change)
            assert type(gap) is float and gap > 1e60
    assert 0 < mixing_gap(**options | {"predictors": PredictorBounds(l1=0, mixing=0)}) < math.inf


def test_sub_gaussian_norm_by_quadrature():
    variances = np.array([0.3, 2.0, 0.01])
    psi = gaussian_psi2(np.diag(variances))
    means = [
        integrate.quad(lambda z, v=v: math.exp(z * z * (v / psi**2 - 0.5)), -50, 50)[0] for v in variances
    ]
    assert_allclose(np.prod(means) / (2 * math.pi) ** 1.5, 2, rtol=1e-8)


def test_a_fitted_generator_gives_estimates():
    data = bs.Generator(0.5, 0.5, 1, 1).simulate(500)
    assert DataBounds.from_generator(bs.Generator.from_data(data)).estimated and not NOISE["S"].estimated


@pytest.mark.parametrize(
    "change",
    [
        {"n": 2},
        {"n": 3, "form": "corollary"},
        {"n": 10.5},
        {"kl": -1},
        {"kl": math.nan},
        {"confidence": 1},
        {"loss": "hinge"},
        {"form": "sharp"},
        {"sign": 0},
        {"data": FAMILY},
        {"inverse_temperature": []},
        {"inverse_temperature": 1, "form": "corollary"},
    ],
)
def test_bad_arguments_are_named(change):
    with pytest.raises(ValueError, match=rf"\b{next(iter(change))}\b"):
        mixing_gap(**{"n": 100, "kl": 1, **setting("SQ"), **change})


@pytest.mark.parametrize("change", [{"l1": 0.5}, {"mixing": math.nan}, {"psi2": 1}, {"outputs": 3}])
def test_impossible_data_bounds_are_refused(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        replace(NOISE["B"], **change)
