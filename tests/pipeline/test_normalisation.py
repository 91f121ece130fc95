"""Redundant metadata must agree, and no weight or event is counted twice."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import toy
import uproot
from toy import DATA, EVENTS_PER_PB, make_background_sample, make_events, run_analysis, write_events

from higgsjet.errors import UserError
from higgsjet.processors import deduplication

pytestmark = pytest.mark.usefixtures("toys")
VARYING_WEIGHTS = np.random.default_rng(1).uniform(0.5, 1.5, 1000)


def measure_rate_fraction(files, cross_section=5, **settings):
    """Return the fraction of 5 pb × luminosity that the events in the background's files stand for."""
    results = run_analysis(make_background_sample(files, cross_section), taggers=[], **settings)
    return results.cutflow["bkg"][0].expected / (5 * EVENTS_PER_PB)


def select_rows(branches, rows):
    return {name: array[rows] for name, array in branches.items()}


@pytest.mark.parametrize(
    ("weight", "runs", "expected_fraction"),
    [
        (1, {}, 1),
        (1, {"genEventSumw": 4000.0, "genEventCount": 4000}, 0.25),
        (1, {"genEventSumw_": [1000.0, 1000.0]}, 0.5),
        (
            VARYING_WEIGHTS,
            {
                "genEventSumw": VARYING_WEIGHTS.sum(),
                "genEventSumw2": VARYING_WEIGHTS @ VARYING_WEIGHTS,
                "genEventCount": 1000,
            },
            1,
        ),
        (np.where(np.arange(1000) % 10, 1.0, -1.0), {"genEventSumw": 640.0, "genEventCount": 1200}, 1.25),
    ],
)
def test_file_is_normalised_by_what_was_generated(weight, runs, expected_fraction):
    assert measure_rate_fraction(
        write_events("f.root", make_events(1000, 5) | {"genWeight": weight * np.ones(1000)}, **runs)
    ) == pytest.approx(expected_fraction)


def test_skim_can_rescale_its_weights_in_place_of_runs():
    assert measure_rate_fraction(
        write_events("f.root", make_events(1000, 5) | {"skimRescaleGenWeight": np.full(1000, 4.0)})
    ) == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ({"genEventSumw": 250.0, "genEventCount": 250}, "holds 1000 events, but its Runs counts only 250"),
        ({"genEventSumw": 250.0}, "sums to 1000, which doesn't fit the genEventSumw of 250"),
        ({"genEventSumw": 3e5, "genEventCount": 1000}, "doesn't fit the genEventSumw of 300000"),
        ({"genEventSumw": np.inf}, "genEventSumw is not finite"),
        ({"genEventSumw": [500.0, 500.0], "crossSection": [1.0, 100.0]}, "cross-section of 100 pb"),
    ],
)
def test_runs_that_contradict_the_events_are_rejected(runs, message):
    with pytest.raises(UserError, match=rf"f\.root.*{message}"):
        measure_rate_fraction(write_events("f.root", make_events(1000, 5), **runs))


@pytest.mark.parametrize(("weight", "pieces"), [(VARYING_WEIGHTS, (0, 400, 700)), (np.ones(1000), (0, 400, 1000))])
def test_pieces_that_each_have_the_original_files_runs_are_rejected(weight, pieces):
    branches = make_events(1000, 5) | {"genWeight": weight}
    runs = {"genEventSumw": weight.sum(), "genEventSumw2": weight @ weight, "genEventCount": 1000}
    files = [write_events(f"{i}.root", select_rows(branches, slice(*pieces[i : i + 2])), **runs) for i in (0, 1)]
    with pytest.raises(UserError, match=r"0\.root and .*1\.root have the same Runs"):
        measure_rate_fraction(files)


def test_skims_of_equally_large_files_have_the_same_runs_and_both_count():
    runs = {"genEventSumw": 4000.0, "genEventSumw2": 4000.0, "genEventCount": 4000}
    assert measure_rate_fraction(
        [write_events(f"{seed}.root", make_events(1000, seed), **runs) for seed in (5, 6)]
    ) == pytest.approx(0.25)


@pytest.mark.parametrize("configured", [None, 5])
def test_cross_sections_of_one_sample_must_agree_within_their_errors(configured):
    def write_file(seed, value):
        return write_events(
            f"{seed}.root", make_events(1000, seed), genEventSumw=1000.0, crossSection=value, crossSectionError=0.2
        )

    assert measure_rate_fraction([write_file(5, 4.7), write_file(6, 5.3)], configured) == pytest.approx(1, rel=0.005)
    with pytest.raises(UserError, match=r"7\.root has a cross-section of 50 pb .* a sample of its own"):
        measure_rate_fraction([write_file(5, 4.7), write_file(7, 50.0)], configured)


@pytest.mark.slow
def test_files_and_samples_without_events_count_as_zero_with_their_weight():
    no_events = {"event": np.zeros(0, int)}
    files = [
        write_events("a.root", make_events(2000, 5), genEventSumw=2000.0),
        write_events("b.root", no_events, genEventSumw=2000.0),
    ]
    expected = run_analysis(make_background_sample(files))
    assert expected.cutflow["bkg"][0].expected == pytest.approx(2.5 * EVENTS_PER_PB)
    empty_samples = {
        "soft": {
            "role": "background",
            "files": write_events("soft.root", make_events(500, 7, pt=300)),
            "cross_section": 1000,
        },
        "none": {"role": "minor", "files": write_events("none.root", no_events), "cross_section": 1},
        "no-signal": {
            "role": "signal",
            "files": write_events("s.root", no_events, genEventSumw=10.0),
            "cross_section": 1,
        },
        "data": {"role": "data", "files": write_events("d.root", no_events)},
    }
    results = run_analysis(make_background_sample(files) | empty_samples, until="report", figures=["mass"])
    assert results.significance == expected.significance
    assert [results.cutflow[name][-1].events for name in empty_samples] == [0] * 4


def test_no_selected_signal_is_an_error_for_the_fit_but_not_for_the_histograms():
    soft = {
        "sig": {"role": "signal", "files": write_events("soft.root", make_events(50, 7, pt=300)), "cross_section": 1}
    }
    with pytest.raises(UserError, match="none of the 50 signal events pass"):
        run_analysis(soft)
    run_analysis(soft, until="histogram", histograms={"pt": {"column": "pt", "bins": [0, 1000]}})
    assert toy.read_histogram("regions/inclusive/all/sig/pt").sum().value == 0


def test_test_events_are_scaled_by_their_actual_fraction_of_the_weight(toys):
    for seed, name in enumerate(("sig", "bkg")):
        write_events(
            f"{name}.root", make_events(20_000, seed, name == "sig", mine=0) | {"event": np.arange(20_000) % 30}
        )
    significances = run_analysis().significance
    assert significances["FatJet_mine"].z == pytest.approx(significances["baseline"].z, rel=0.03)
    write_events("bkg.root", toys["bkg"] | {"event": np.ones(3000, int)})
    with pytest.raises(UserError, match="too few event numbers"):
        run_analysis()


@pytest.mark.parametrize("sample_count", [1, 2])
def test_same_simulated_events_in_two_files_are_rejected(toys, sample_count):
    duplicate_path = write_events("again.root", select_rows(toys["bkg"], slice(100)))
    bins = {
        name: {"process": "qcd", "files": file, "cross_section": 1}
        for name, file in (("bkg", "bkg.root"), ("b", duplicate_path))
    }
    with pytest.raises(UserError, match=r"again\.root has events that .*bkg\.root has too"):
        run_analysis(
            make_background_sample(["bkg.root", duplicate_path]) if sample_count == 1 else bins,
            processes={"qcd": {"role": "background"}},
        )


def test_changed_copy_is_rejected_beside_its_original():
    for name, weight_sum in ("a.root", 8000.0), ("b.root", 16_000.0):
        with uproot.update(shutil.copy("bkg.root", name)) as file:
            file.mktree("Runs", {"genEventSumw": np.float64}).extend({"genEventSumw": np.array([weight_sum])})
    with pytest.raises(UserError, match=r"b\.root is a changed copy of .*a\.root"):
        measure_rate_fraction(["a.root", "b.root"])


@pytest.mark.parametrize("branch", ["Generator_weight", "mine"])
def test_generators_weight_cannot_be_a_correction_too(branch):
    write_events("f.root", make_events(1000, 5) | dict.fromkeys(("genWeight", branch), 30 * VARYING_WEIGHTS))
    with pytest.raises(UserError, match=r"genWeight.*always applied"):
        measure_rate_fraction("f.root", corrections={"weights": {"gen": {"branches": [branch], "samples": ["bkg"]}}})


@pytest.mark.slow
def test_runs_beyond_the_certified_list_are_an_error_and_bad_ones_within_it_are_not():
    def count_events(run_number):
        write_events("later.root", make_events(100, 5, data=True) | {"run": np.full(100, run_number)})
        results = run_analysis(
            DATA | {"later": {"role": "data", "files": "later.root"}}, collisions={"certified": "golden.json"}
        )
        return [row.events for row in results.cutflow["later"][:2]]

    Path("golden.json").write_text(json.dumps({1: [[1, 100]], 10: [[1, 100]]}))
    assert (count_events(10), count_events(5)) == ([100, 100], [100, 0])
    with pytest.raises(UserError, match=r"later\.root: run 11 is beyond the runs 1 to 10 of .*golden\.json"):
        count_events(11)
    Path("golden.json").write_text(json.dumps({1: [[1, 100]], 11: []}))
    assert count_events(11) == [100, 0]


@pytest.mark.slow
def test_data_events_count_once_in_each_regions_own_data_sets(toys, monkeypatch):
    monkeypatch.setattr(deduplication, "MAX_BUFFERED_ROWS", 500)
    data = toys["data"]
    row_ranges = {"a": slice(0, 1500), "b": slice(1000, 2500), "c": slice(2000, 3000)}
    samples = {
        name: {"role": "data", "files": write_events(f"{name}.root", select_rows(data, rows))}
        for name, rows in row_ranges.items()
    }
    regions = {"all": {}, "b": {"data": "b"}, "ac": {"data": ["a", "c"]}, "bc": {"data": ["b", "c"]}}
    results = run_analysis(samples, regions=regions, collisions={"unblind": True}, chunk_size=700)
    passing = toy.apply_default_selection(data)
    yields = json.loads(Path("out/yields.json").read_text())["regions"]
    expected = [passing.sum(), passing[1000:2500].sum(), passing.sum() - passing[1500:2000].sum(), passing[1000:].sum()]
    assert [region["data"] for region in yields.values()] == expected
    assert sum(results.cutflow[name][-1].events for name in row_ranges) == passing.sum()
