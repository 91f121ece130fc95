"""Runs with a scan, on data that have a resonance at one of its points."""

import csv
import json
import tarfile

import numpy as np
import pyhf
import pytest
import scan_toy
import yaml
from scan_toy import INJECTED_MASS, MASSES, read_example, run_example
from scipy.stats import norm
from toy_search import use_minuit

from higgsjet import pipeline
from higgsjet.config import Config, to_yaml
from higgsjet.errors import UserError
from higgsjet.fits.scan.records import ScanResult
from higgsjet.settings import validate_settings

TEMPLATE_FIT = {
    "search": None,
    "regions": {"tagged": {"windows": {"FatJet_mine": [1.5, None]}}},
    "histograms": {"mass": {"column": "msd", "bins": 7, "range": [50, 190]}},
    "template_fit": {"histograms": {"tagged": "mass"}, "free": ["qcd"]},
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("scan")
    scan_toy.write_files(path)
    return path


def get_scan(results):
    return ScanResult.model_validate(results.fits["scan"])


def read_workspace(directory, name):
    return json.loads((directory / f"run/workspaces/{name}.json").read_text())


def list_signal_samples(workspace):
    names = {sample["name"] for channel in workspace["channels"] for sample in channel["samples"]}
    return [name for name in names if "zp" in name]


def check_injected_signal(scan):
    points = {point.value: point for point in scan.points}
    assert list(points) == list(MASSES)
    assert scan.excess.value == INJECTED_MASS
    assert scan.excess.z > 4
    assert scan.excess.p_value < scan.excess.global_p_value < 3.01 * scan.excess.p_value
    for mass, point in points.items():
        pull = (point.mu.value - (mass == INJECTED_MASS)) / point.mu.error
        assert pull < 3
        assert pull > -3 or point.observed_limit is None  # the excess raises the background of a model that lacks it
    assert points[INJECTED_MASS].observed_limit > 1 > points[INJECTED_MASS].expected_limits[-1]


@pytest.mark.slow
def test_the_example_finds_the_injected_signal_and_writes_every_output(directory):
    scan_section = read_example()["scan"] | {"reference": INJECTED_MASS}
    results = run_example(directory, "report", scan=scan_section, figures=["limits", "p-values", "mass"])
    scan = get_scan(results)
    check_injected_signal(scan)
    for mass in MASSES:
        assert list_signal_samples(read_workspace(directory, f"scan-{mass}")) == [f"process zp{mass}"]
        assert f"zp{mass}" in (directory / f"run/combine/scan-{mass}.txt").read_text()

    # The search itself has only the reference point's signal, and so that point's results.
    assert list_signal_samples(read_workspace(directory, "search")) == ["process zp100"]
    assert scan.points[1].observed_limit == pytest.approx(results.search.measurement.upper_limit, rel=0.01)
    assert scan.points[1].z == pytest.approx(results.search.measurement.z, rel=0.01)

    rows = list(csv.DictReader((directory / "run/tables/limits.csv").read_text().splitlines()))
    assert [row["mass"] for row in rows] == ["70", "100", "160"]
    for row, point, cross_section in zip(rows, scan.points, (0.03, 0.02, 0.01), strict=True):
        assert row["observed"] == ("" if point.is_limit_withheld else repr(point.observed_limit))
        assert float(row["expected_pb"]) == pytest.approx(cross_section * point.expected_limits[2])
    assert "The scan of mass" in (directory / "run/report.html").read_text(encoding="utf-8")

    pipeline.hepdata(directory / "run", directory / "submission.tar.gz")
    with tarfile.open(directory / "submission.tar.gz") as archive:
        table = yaml.safe_load(archive.extractfile("scan,_limits_on_mu.yaml"))
    assert [entry["value"] for entry in table["dependent_variables"][1]["values"]] == [
        point.observed_limit or "-" for point in scan.points
    ]


@pytest.mark.slow
def test_a_pass_fail_scan_finds_the_injected_signal(directory):
    search = read_example()["search"] | {"method": "pass-fail", "taggers": {"FatJet_mine": {"working_point": 1.8}}}
    check_injected_signal(get_scan(run_example(directory, search=search)))
    assert any("pass" in channel["name"] for channel in read_workspace(directory, "scan-70")["channels"])


@pytest.mark.slow
def test_a_template_scan_has_the_limit_of_stock_pyhf(directory):
    scan = get_scan(run_example(directory, **TEMPLATE_FIT))
    check_injected_signal(scan)
    point = scan.points[1]
    workspace = pyhf.Workspace(read_workspace(directory, "scan-100"))
    model = workspace.model()
    with use_minuit():
        observed_cls = pyhf.infer.hypotest(point.observed_limit, workspace.data(model), model, test_stat="q")
        _, expected_cls = pyhf.infer.hypotest(
            point.expected_limits[2], workspace.data(model), model, test_stat="q", return_expected=True
        )
    assert [observed_cls, expected_cls] == pytest.approx([0.05, 0.05], abs=0.002)


@pytest.mark.slow
def test_a_blinded_scan_does_not_depend_on_the_signal_in_the_visible_data(directory, tmp_path):
    scan_toy.write_files(tmp_path, injected_count=600)
    scan, other_scan = (get_scan(run_example(path, collisions={})) for path in (directory, tmp_path))
    assert scan == other_scan
    assert scan.excess is None
    assert all(point.expected_limits and point.observed_limit is point.z is point.mu is None for point in scan.points)
    assert "does not hide most of the signal at mass = 70, 100, 160" in scan.notes[0]
    counts = np.concatenate([entry["data"] for entry in read_workspace(directory, "scan-100")["observations"]])
    assert (counts % 1 != 0).any()  # Asimov data


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"search": None}, "scan: each point has the model of the section search or template_fit"),
        ({"scan": {"points": {}}}, "scan.points"),
        ({"scan": {"points": {70: "qcd"}}}, "scan.points: unknown signal process 'qcd'"),
        ({"scan": {"points": {70: "zp70", 80: "zp70"}}}, "zp70 is listed twice"),
        ({"scan": {"points": {70: "zp70"}, "reference": 80}}, "reference: 80 is not one of the points"),
        ({"scan": {"points": {70: "zp70"}, "fit": "template_fit"}}, "scan.fit is template_fit"),
        ({"search": {"strengths": {"low": "zp70"}}}, "search.strengths: zp70 is a point of the scan"),
    ],
)
def test_an_invalid_scan_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        validate_settings(Config, read_example() | changes, "test")


def test_a_scan_survives_being_written_as_yaml():
    config = validate_settings(Config, read_example(), "test")
    assert validate_settings(Config, yaml.safe_load(to_yaml(config)), "test").scan == config.scan


@pytest.mark.slow
def test_the_stored_threshold_gives_the_taggers_signal_efficiency(directory):
    tagger = run_example(directory, scan=None, search=None, k_fold=True).taggers["FatJet_mine"]
    assert tagger.passing_side == "above"
    expected = np.mean(norm.sf(tagger.thresholds, loc=2.2))  # the toy's score is a unit Gaussian there
    assert tagger.signal_efficiency == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("collisions", [{"unblind": True}, {}])
def test_a_scan_needs_no_simulated_qcd(directory, collisions):
    settings = read_example()
    del settings["samples"]["qcd"]
    search = settings["search"] | {"method": "pass-fail", "taggers": {"FatJet_mine": {"working_point": 1.8}}}
    scan = get_scan(run_example(directory, samples=settings["samples"], search=search, collisions=collisions))
    assert all(point.expected_limits for point in scan.points)
    if collisions:
        check_injected_signal(scan)
    else:
        assert all(point.withheld is point.z is None and not point.warnings for point in scan.points)
