import base64
import dataclasses
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import altered, unconverged
from plants import TWO_BY_TWO, armax_record, record_of

import bayes_sysid as bs
from bayes_sysid.checks.held_out import held_out
from bayes_sysid.reporting import answers
from bayes_sysid.reporting.findings import gather


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data + " "

    @property
    def pictures(self):
        sources = [link.partition(",")[2] for link in self.links if link.startswith("data:")]
        return [ElementTree.fromstring(base64.b64decode(source)) for source in sources]


@pytest.fixture(scope="module")
def certificate(ss_posterior):
    return bs.certify(ss_posterior)


def findings_of(posterior, certificate, *records):
    return gather(posterior, records, confidence=0.95, seed=0, certificate=certificate)


def test_the_page_leads_with_the_plant_and_needs_no_network(ss_posterior, certificate, tmp_path):
    test = armax_record(300, seed=1)
    bs.report(ss_posterior, tmp_path / "page.html", data=test)
    page, model = Page(tmp_path / "page.html"), ss_posterior.map()
    y, error = test.y[20:], (test.y - model.simulate(test))[20:]
    fit = 100 * (1 - np.linalg.norm(error) / np.linalg.norm(y - y.mean()))
    gain = np.quantile([draw.dc_gain().item() for draw in ss_posterior.models(200)], 0.5, method="nearest")
    lead = (
        rf"The plant.*gain\s+{gain:.3g}.*dead time.*Step response.*the held-out rows\s+{fit:.1f}% fit in simulation.*"
        rf"Every check passed.*A controller.*standard form.*parallel form.*closed loop's response.*"
        rf"What is guaranteed\?\s+Loss at most {certificate.bound:.4g} .*last sample.*Details"
    )
    assert "StateSpace(" not in page.text and "details" in page.tags
    assert re.search(lead, page.text, re.DOTALL)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert not page.tags & {"script", "link"} and "url(" not in page.text
    assert len(page.pictures) == 5
    assert re.search(rf"gain\s+{bs.tune_pid(ss_posterior).gain:.4g}\s", page.text)


def test_a_given_controller_is_judged(ss_posterior, certificate, tmp_path):
    bs.report(ss_posterior, tmp_path / "page.html", certificate=certificate, controller=100.0)
    page = Page(tmp_path / "page.html")
    assert "stable for 0 of 40 draws" in page.text and "standard form" not in page.text


def test_names_stay_text_with_two_outputs(mimo_posterior, certificate, tmp_path):
    names = {
        "output_names": ["<script>alert(1)</script>", r"$\frac$ & co"],
        "input_names": ['"><iframe>', "bell\a"],
        "output_units": ["<u>", "</title>"],
        "time_unit": "<s>",
    }
    fitted, test = (
        bs.Data(r.y, r.u, **names) for r in (*mimo_posterior.records, record_of(TWO_BY_TWO, 100, 1))
    )
    problem = dataclasses.replace(mimo_posterior._sample.problem, records=(fitted,))
    posterior = altered(mimo_posterior, problem=problem)
    bs.report(posterior, tmp_path / "page.html", data=test, certificate=certificate, title="<em>Rig 2")
    page = Page(tmp_path / "page.html")
    assert not page.tags & {"script", "iframe", "u", "s", "em"}
    assert all(name in page.text for name in [*names["output_names"], *names["input_names"], "<em>Rig 2"])
    assert len(page.pictures) == 4
    assert r"$\frac$ & co" in "".join(page.pictures[1].itertext())


def test_fitted_rows_are_never_scored(ss_posterior, certificate):
    findings = findings_of(ss_posterior, certificate, *ss_posterior.records)
    assert findings.comparison is None
    assert answers.prediction(findings).headline == "Not measured" and findings.verdict.level == "care"


@pytest.mark.parametrize(
    ("given", "start"),
    [
        (slice(0, 600), 300),
        (slice(100, 600), 200),
        (slice(250, 600), 50),
        (slice(300, 600), 0),
        (slice(0, 90), 0),
        (slice(120, 280), None),
        (slice(0, 200), None),
    ],
)
def test_held_out_rows_follow_the_overlap(given, start):
    whole = armax_record()
    found = held_out([whole[100:300]], [whole[given]])
    assert (found and found.start) == start


def test_the_longest_unfitted_stretch_is_scored():
    records = [armax_record(rows, seed) for seed, rows in enumerate([300, 200, 120])]
    assert held_out([records[0], records[1][:100]], records)[1:] == (0, 2)
    assert held_out([records[0], records[1][:50]], records)[1:] == (50, 1)


def test_weak_results_are_called_weak(ss_posterior, certificate):
    stuck = unconverged(ss_posterior)
    test = armax_record(200, seed=1)
    findings = findings_of(stuck, dataclasses.replace(certificate, bound=np.inf), bs.Data(test.y, -test.u))
    assert findings.verdict.level == "bad"
    assert answers.prediction(findings).headline == "A simulation is no better than a constant"
    assert "VACUOUS" in answers.guarantee(findings).lines[1]
    estimated = dataclasses.replace(findings, certificate=dataclasses.replace(certificate, guarantee=False))
    assert answers.guarantee(estimated).headline == "Only an estimate"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": np.zeros(9)}, "Expected a `Data`"),
        ({"data": record_of(TWO_BY_TWO, 50)}, "1 inputs and 1 outputs"),
        ({"confidence": 95}, "confidence"),
        ({"certificate": 0.1}, "bs.certify"),
    ],
)
def test_bad_arguments_write_nothing(ss_posterior, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        bs.report(ss_posterior, tmp_path / "page.html", **options)
    assert not list(tmp_path.iterdir())
