import dataclasses
import errno
import json
import os

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr
from helpers import ROOT, altered, draws_at
from numpy.testing import assert_allclose, assert_array_equal
from plants import lag_record

import bayes_sysid as bs
from bayes_sysid.core.offers import RECURSION
from bayes_sysid.core.pole_prior import PolePrior
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.idata import posterior_groups
from bayes_sysid.storage import netcdf
from bayes_sysid.storage.codec import decode, encode
from bayes_sysid.storage.content import content_of
from bayes_sysid.storage.objects import UnknownPart, built, description

FIXTURES = ROOT / "tests/fixtures"


@pytest.fixture
def saved(ss_posterior, tmp_path):
    bs.save(ss_posterior, tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def through_json(value):
    numbers = [np.zeros(0)]
    text = json.dumps(encode(value, numbers), allow_nan=False)
    return decode(json.loads(text), np.concatenate(numbers))


@pytest.mark.parametrize("name", ["ss_posterior", "mimo_posterior", "fir_posterior"])
def test_a_loaded_posterior_predicts_exactly_as_before(name, request, tmp_path):
    before = request.getfixturevalue(name)
    bs.save(before, tmp_path / "fit.nc")
    after = bs.load(tmp_path / "fit.nc")
    assert (after.structure, after.diagnostics) == (before.structure, before.diagnostics)
    for pick in (bs.Posterior.map, bs.Posterior.mep, bs.Posterior.draw):
        assert_array_equal(pick(after).predict(after.records[0]), pick(before).predict(before.records[0]))
    for key, values in before._sample.statistics.items():
        assert_array_equal(after._sample.statistics[key], values, strict=True)


def test_a_loaded_posterior_certifies_exactly_as_before(ss_posterior, tmp_path):
    before = altered(ss_posterior, prices={"the choice of structure": 1.5})
    bs.save(before, tmp_path / "fit.nc")
    certificate = bs.certify(bs.load(tmp_path / "fit.nc"))
    assert certificate.prices["the choice of structure"] == 1.5
    assert certificate.to_dict() == bs.certify(before).to_dict()


def test_several_records_keep_their_rows_names_and_units(fir_posterior, tmp_path):
    whole = fir_posterior.records[0]
    labels = {
        "output_names": ['T/\u00b0C "in"'],
        "input_names": ["\u6d41\u91cf"],
        "input_units": ["m\u00b3/h"],
    }
    named = bs.Data(whole.y, whole.u, 0.25, time_unit="min", **labels)
    problem = dataclasses.replace(fir_posterior._sample.problem, records=(named[:250], named[250:]))
    bs.save(altered(fir_posterior, problem=problem), tmp_path / "fit.nc")
    for after, before in zip(bs.load(tmp_path / "fit.nc").records, problem.records, strict=True):
        for name, value in vars(before).items():
            assert_array_equal(getattr(after, name), value)


@pytest.mark.parametrize(
    "value",
    [
        bs.StateSpace(3, "output", True, 2, max_pole=0.9, prior=bs.TruncatedGaussianPrior(0.5, (1.0, 2.0))),
        bs.FIR(7, "dc", delay=1, scale=0.1, decay=0.7, correlation=-0.3),
        bs.ARX(2, 3, prior=bs.UniformPrior(1.5)),
        bs.ARMAX(1, 2, 3, feedthrough=True),
        bs.BoxJenkins(1, 2, 3, 4),
        bs.KernelRegression("matern", na=1, nb=1, length_scale=(0.5, 2.0), centers=[[0.0, 1.0], [2.0, 3.0]]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_structure_survives(value):
    assert built(through_json(description(value))) == value


def test_numbers_that_json_lacks_survive():
    assert through_json({"r_hat": np.inf, "type": {"ess": -np.inf}}) == {
        "r_hat": np.inf,
        "type": {"ess": -np.inf},
    }


def test_a_file_keeps_the_prior_that_it_was_drawn_under(ss_posterior, saved, monkeypatch):
    paths = [saved, FIXTURES / "format2.nc"]
    before = [bs.evidence(bs.load(path)) for path in paths]
    monkeypatch.setattr("bayes_sysid.families.state_space.structure.NOISE_POLES", PolePrior(0.5, 5.0))
    assert build_problem(bs.StateSpace(2), lag_record()).design.prior.pole_costs == {"pole_coordinates": 5.0}
    assert [bs.evidence(bs.load(path)) for path in paths] == before


@pytest.mark.newest
def test_arviz_and_xarray_open_the_file(ss_posterior, saved):
    import arviz

    plain = posterior_groups(ss_posterior._sample)
    groups = {name: xr.Dataset(group) for name, group in plain.items()}
    tree, opened = xr.load_datatree(saved, engine="h5netcdf"), arviz.from_netcdf(saved)
    for name, dataset in groups.items():
        xr.testing.assert_identical(tree[name].to_dataset(), dataset)
    assert opened["sample_stats"]["diverging"].dtype == bool
    summary = arviz.summary(opened, var_names=["noise_std"], round_to="none")
    assert summary["mean"].item() == pytest.approx(groups["posterior"]["noise_std"].mean().item())


def test_saving_back_to_the_loaded_path_gives_the_same_posterior(ss_posterior, saved):
    saved.chmod(0o600)
    bs.save(bs.load(saved), saved)
    assert_array_equal(bs.load(saved).map().A, ss_posterior.map().A)
    assert saved.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_earlier_file_whole(fault, fir_posterior, saved, monkeypatch):
    def fail(descriptor):
        raise fault

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(fault)):
        bs.save(fir_posterior, saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_file_is_never_replaced_by_one_that_cannot_be_read(ss_posterior, saved, monkeypatch):
    before = saved.read_bytes()
    monkeypatch.setattr(netcdf, "content_of", lambda sample: content_of(sample) | {"observation": {}})
    with pytest.raises(bs.DataError, match="could not be read back"):
        bs.save(ss_posterior, saved)
    assert saved.read_bytes() == before


def test_damage_is_refused_unless_it_misses_all_that_is_read(tmp_path):
    whole, path = (FIXTURES / "format1.nc").read_bytes(), tmp_path / "damaged.nc"
    intact, refused = bs.load(FIXTURES / "format1.nc"), 0
    for start in range(0, len(whole), len(whole) // 60):
        path.write_bytes(whole[:start])
        with pytest.raises(bs.DataError, match="damaged|not a saved posterior"):
            bs.load(path)
        path.write_bytes(whole[:start] + bytes(64) + whole[start + 64 :])
        try:
            loaded = bs.load(path)
        except bs.DataError:
            refused += 1
        else:
            jax.tree.map(assert_array_equal, loaded._sample.chains, intact._sample.chains)
            assert_array_equal(loaded.records[0].y, intact.records[0].y)
    assert refused > 10


def test_an_edited_record_is_refused(saved):
    with h5py.File(saved, "r+") as file:
        file["observed_data/y"][300, 0] += 1e-9
    with pytest.raises(bs.DataError, match="edited"):
        bs.load(saved)


def test_a_newer_file_asks_for_an_upgrade(saved):
    with h5py.File(saved, "r+") as file:
        file.attrs[netcdf.VERSION_ATTRIBUTE] = netcdf.FORMAT + 1
    with pytest.raises(bs.DataError, match="newer format.*Upgrade"):
        bs.load(saved)


def test_an_unknown_field_asks_for_an_upgrade(ss_posterior, tmp_path, monkeypatch):
    novel = {"class": "StateSpace", "arguments": {"order": 2, "novel": 1}}
    monkeypatch.setattr(netcdf, "content_of", lambda sample: content_of(sample) | {"structure": novel})
    (tmp_path / "fit.nc").write_bytes(netcdf._written(ss_posterior._sample))
    with pytest.raises(bs.DataError, match="StateSpace.novel.*Upgrade"):
        bs.load(tmp_path / "fit.nc")


@pytest.mark.parametrize(
    "name", ["fit", "Generator", "Data", "plots", "__getattr__", "eval", "os", "os.system"]
)
def test_only_the_stored_types_are_built(name):
    with pytest.raises(UnknownPart):
        built({"class": name, "arguments": {}})


def test_a_new_familys_export_is_stored_with_no_further_word(monkeypatch):
    novel = dataclasses.make_dataclass("Novel", ["order"], frozen=True)
    novel.__module__ = "bayes_sysid.families.novel"
    assert description(novel(3)) is None
    monkeypatch.setattr(bs, "Novel", novel, raising=False)
    monkeypatch.setattr(bs, "__all__", [*bs.__all__, "Novel"])
    assert built(description(novel(3))) == novel(3)


def test_other_files_and_arguments_are_refused(ss_posterior, saved, tmp_path):
    xr.Dataset({"x": ("n", [1.0])}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    for path in (tmp_path / "other.nc", __file__):
        with pytest.raises(bs.DataError, match="not a saved posterior"):
            bs.load(path)
    for path in (tmp_path / "absent.nc", tmp_path):
        with pytest.raises(bs.DataError, match="Cannot read"):
            bs.load(path)
    with pytest.raises(bs.DataError, match="does not reproduce"):
        bs.load(saved, structure=bs.StateSpace(3))
    with pytest.raises(ValueError, match="Expected the posterior"):
        bs.save(saved, ss_posterior)
    with pytest.raises(ValueError, match="file name"):
        bs.save(ss_posterior, 3)
    with pytest.raises(OSError, match="folder"):
        bs.save(ss_posterior, tmp_path)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format*.nc")), ids=lambda path: path.stem)
def test_files_of_every_format_give_their_recorded_predictions(path):
    priors = {"pole": dist.Beta(4.0, 2.0), "gain": dist.Normal(0.0, 2.0)}
    box = bs.GreyBox(priors, lambda pole, gain: (pole, gain, 1.0, 0)) if "grey_box" in path.stem else None
    posterior = bs.load(path, structure=box)
    models = {"map": posterior.map(), "mep": posterior.mep(), "first draw": posterior.models(1)[0]}
    for name, recorded in json.loads(path.with_suffix(".json").read_text()).items():
        assert_allclose(models[name].predict(posterior.records[0])[-5:, 0], recorded, rtol=1e-10)
    # A changed prior would leave the predictions alone, but not the certificates.
    sample = posterior._sample
    density = -sample.solver.potentials(sample.solver.coordinates(sample.draws))
    assert_allclose(density, sample.statistics["lp"].ravel(), atol=1e-5)


def test_a_file_whose_numbers_mean_other_models_is_refused(ss_posterior, tmp_path, monkeypatch):
    responses = netcdf._responses
    with monkeypatch.context() as other_version:
        other_version.setattr(netcdf, "_responses", lambda posterior: 1.001 * responses(posterior))
        bs.save(ss_posterior, tmp_path / "fit.nc")
    with pytest.raises(bs.DataError, match="written by a version"):
        bs.load(tmp_path / "fit.nc")


def test_the_current_format_has_a_file():
    assert (FIXTURES / f"format{netcdf.FORMAT}.nc").exists()


def test_a_grey_box_is_given_again_and_checked(ss_posterior, tmp_path):
    def lag(gain=0.5, **options):
        def matrices(pole):
            return jnp.array([[pole]]), gain, 1.0, 0

        return bs.GreyBox({"pole": dist.Normal(0.7, 0.1)}, matrices, **options)

    # Any points serve as draws here, which saves compiling a sampler.
    problem = build_problem(lag(), lag_record(100))
    draws = draws_at(problem, np.linspace(-1, 1, 8).reshape(4, 2), np.zeros((4, 1)))
    diagnostics = dataclasses.replace(ss_posterior.diagnostics, evaluator=RECURSION)
    parts = {
        "chains": draws.in_chains(1),
        "estimates": draws.take([0, 1]),
        "statistics": {},
        "built_solver": None,
    }
    before = altered(ss_posterior, problem=problem, diagnostics=diagnostics, **parts)
    bs.save(before, path := tmp_path / "fit.nc")
    after = bs.load(path, structure=before.structure)
    assert_array_equal(after.map().simulate(after.records[0]), before.map().simulate(before.records[0]))
    with pytest.raises(bs.DataError, match=r"GreyBox\(pole\).*structure="):
        bs.load(path)
    for other in (lag(gain=0.501), lag(initial_std=1.0), bs.StateSpace(2)):
        with pytest.raises(bs.DataError, match="does not reproduce"):
            bs.load(path, structure=other)
