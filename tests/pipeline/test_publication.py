"""From the `cms` preset's fit to its measurements, datacards, tables and figures."""

import json
import shutil
import tarfile
from itertools import combinations
from pathlib import Path

import cms_toy
import numpy as np
import pytest
import toy
import uproot
import yaml
from datacards import Datacard
from matplotlib.colors import to_hex
from matplotlib.text import Text

from higgsjet import pipeline
from higgsjet.errors import UserError
from higgsjet.fits.core.combine import NameSanitizer
from higgsjet.fits.likelihood import Likelihood
from higgsjet.pipeline.reading import read_plot_metadata

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Branch .* already exists")]
INJECTED_STRENGTHS = {"ggf": 20, "vbf": 0.5}
HIGGS_PT_EDGES = [300, 650, 2000]  # they contain all selected signal, since any outside is fitted at the predicted rate
HIGGS_PDG_ID = 25
FB_PER_PB = 1000
LONG_TAGGER_LABEL = "DeepDoubleB version 2, mass-decorrelated, as it is stored in NanoAOD"
STYLE = {
    "experiment": "CMS",
    "label": "Preliminary",
    "processes": ["tt", "z-bb"],
    "taggers": {"FatJet_btagDDBvLV2": {"label": LONG_TAGGER_LABEL, "colour": "teal"}},
}
SINGLE_FIGURE_NAMES = ["ranking", "post-fit", "strengths", "cross-sections", "impacts", "mass", "sic"]


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    samples = cms_toy.write_samples(tmp_path_factory.mktemp("files"), ["2017"], 60_000, INJECTED_STRENGTHS)
    return cms_toy.make_search_config(
        samples,
        cms_toy.FAST_SEARCH_SETTINGS | {"cross_sections": {"processes": "ggf", "edges": HIGGS_PT_EDGES}},
        systematics={"jes": {"jet_energy": 0.02, "group": "jets"}, "2017.lumi": {"rate": 1.02}},
        histograms={"met": {"column": "met", "bins": 10, "range": [0, 400]}},
        style=STYLE,
        figures=[*SINGLE_FIGURE_NAMES, "post-fit-bins"],
    )


@pytest.fixture(scope="module")
def output_directory(config, tmp_path_factory):
    """Return the directory of a finished, unblinded run."""
    directory = tmp_path_factory.mktemp("run")
    pipeline.run(config, directory, workers=1)
    return directory


def test_injected_strengths_are_recovered(output_directory):
    signal = pipeline.read_results(output_directory).search.measurement.signal
    for actual, expected in zip(signal.processes.strengths.values(), INJECTED_STRENGTHS.values(), strict=True):
        assert actual.value == pytest.approx(expected, abs=min(3 * actual.errors["statistics"], 4))
        assert np.linalg.norm(list(actual.errors.values())) == pytest.approx(actual.error)
    assert {"jets", "2017.lumi", "tagger efficiencies", "rates"} < set(signal.mu.errors)


def test_injected_cross_sections_are_recovered(config, output_directory):
    sample = config.samples["ggf-2017"]
    events = uproot.open(sample.files[0])["Events"].arrays(["GenPart_pt", "GenPart_pdgId"])
    higgs_pt = np.asarray(events.GenPart_pt[events.GenPart_pdgId == HIGGS_PDG_ID][:, 0])
    bin_fractions = np.histogram(higgs_pt, HIGGS_PT_EDGES)[0] / len(events)
    fit = pipeline.read_results(output_directory).search.measurement.signal.cross_sections
    assert list(fit.predicted.values()) == pytest.approx(FB_PER_PB * sample.cross_section * bin_fractions)
    actual_strengths = [strength.value for strength in fit.strengths.values()]
    assert actual_strengths == pytest.approx([INJECTED_STRENGTHS["ggf"]] * 2, rel=0.25)


def test_a_strong_vbf_signal_is_recovered(tmp_path):
    """The VBF signal of the shared run is too weak to show a bias."""
    samples = cms_toy.write_samples(tmp_path, ["2017"], 30_000, {"vbf": 50})
    search_settings = cms_toy.FAST_SEARCH_SETTINGS | {"cross_sections": None}
    config = cms_toy.make_search_config(samples, search_settings, systematics={}, histograms={})
    results = pipeline.run(config, tmp_path / "run", workers=1, until="fit")
    assert results.search.measurement.signal.processes.strengths["VBF"].value == pytest.approx(50, rel=0.2)


def test_a_blinded_run_has_expected_impacts_and_no_observed_signal(config, output_directory, tmp_path):
    changes = {
        "collisions": config.collisions.model_copy(update={"unblind": False}),
        "figures": ("impacts", "strengths"),
    }
    blinded_directory = shutil.copytree(output_directory, tmp_path / "blinded")
    search = pipeline.run(config.model_copy(update=changes), blinded_directory, workers=1).search
    assert search.measurement.signal is None
    assert not any(nuisance.impact for nuisance in search.measurement.nuisances)
    expected_impacts = {nuisance.name: nuisance.impact for nuisance in search.expected_nuisances}
    assert expected_impacts["rate of ggf"][0] < -0.02
    assert not list(blinded_directory.glob("*/measured-*"))
    assert not list(blinded_directory.glob("figures/post-fit*"))
    pipeline.hepdata(blinded_directory, tmp_path / "blinded.tar.gz")
    with tarfile.open(tmp_path / "blinded.tar.gz") as archive:
        assert not [name for name in archive.getnames() if name.startswith("data_")]


def sample_parameter_values(likelihood: Likelihood, datacard: Datacard, combine_names, rng):
    """Return one random point as the likelihood's vector, and as the datacard's values by name.

    The systematics that are interpolated stay nominal.
    """
    values = likelihood.start * rng.uniform(0.8, 1.2, len(likelihood.start))
    datacard_values = {}
    for parameter, indices in likelihood.index.items():
        kind = likelihood.kinds[parameter]
        if kind == "staterror":
            values[indices] = 1
        elif kind == "shapefactor":
            for bin_index, value in enumerate(values[indices]):
                datacard_values[combine_names[f"{parameter} {bin_index}"]] = value
        elif kind == "normfactor" or combine_names[parameter] in datacard.gaussian:
            if kind != "normfactor":
                values[indices] = rng.normal()
            datacard_values["r" if parameter == "mu" else combine_names[parameter]] = values[indices][0]
    return values, datacard_values


@pytest.mark.parametrize("name", ["search", "measured-strengths", "expected-cross-sections"])
def test_a_datacard_has_the_expected_counts_of_its_workspace(output_directory, name):
    datacard = Datacard(output_directory / f"combine/{name}.txt")
    likelihood = Likelihood(json.loads((output_directory / f"workspaces/{name}.json").read_text()))
    assert datacard.read_observed() == pytest.approx(likelihood.data.counts)
    assert Path(datacard.file.file_path).name == f"{name}.shapes.root"  # text2workspace.py writes NAME.root
    assert datacard.frozen == {"mu_z"}
    assert datacard.groups["jets"] == ["jes"]
    assert datacard.sum_variances().sum() == pytest.approx(likelihood.variances.sum())

    rng = np.random.default_rng(1)
    combine_names = NameSanitizer()
    values, datacard_values = sample_parameter_values(likelihood, datacard, combine_names, rng)
    assert set(datacard_values) | set(datacard.systematics) | {"r"} == set(datacard.start)
    # The two programs' interpolations agree for one systematic at a time, at ±1σ. Free factors multiply exactly.
    for parameter in likelihood.index:
        if combine_names[parameter] in datacard.systematics:
            pull = rng.choice([-1, 1])
            expected = likelihood.compute_expected(likelihood.replace_values(values, {parameter: pull}))
            actual = datacard.compute_expected(datacard_values | {combine_names[parameter]: pull})
            assert actual == pytest.approx(expected, rel=1e-5)


def test_the_hepdata_submission_is_valid_and_has_the_results(output_directory, tmp_path, monkeypatch):
    from hepdata_validator.full_submission_validator import FullSubmissionValidator

    monkeypatch.chdir(tmp_path)
    users_file = tmp_path / "submission.tar.gz"  # hepdata_lib's own name for the archive
    users_file.write_text("original")
    for _ in range(2):  # the second call replaces the output of the first
        assert pipeline.hepdata(output_directory, "out.tar.gz") > 10
    with pytest.raises(UserError, match="didn't write"):
        pipeline.hepdata(output_directory, users_file)
    assert users_file.read_text() == "original"
    assert FullSubmissionValidator().validate(archive="out.tar.gz")
    with tarfile.open("out.tar.gz") as archive:
        table = yaml.safe_load(archive.extractfile("data_strengths.yaml"))
    expected = pipeline.read_results(output_directory).search.measurement.signal.processes.strengths["ggF"]
    assert table["dependent_variables"][0]["values"][1]["value"] == pytest.approx(expected.value, rel=1e-4)


def test_the_yields_are_a_latex_table(output_directory):
    lines = (output_directory / "tables/yields.tex").read_text().splitlines()
    assert all(line.isascii() for line in lines)
    assert lines[3].startswith(r"\midrule")
    assert lines[4].startswith(r"{}t$\bar{\mathrm{t}}$ & ")
    assert {line.count(" & ") for line in lines[4:-2]} == {4}


def list_drawn_texts(figure):
    """Return the visible texts, without the labels of ticks that exist but are not drawn."""
    tick_artists = set()
    drawn_tick_labels = set()
    for ax in figure.axes:
        for axis in ax.xaxis, ax.yaxis:
            if ax.get_visible() and ax.axison:  # this comes first, since it can create ticks
                drawn_tick_labels.update(tick.label1 for tick in axis._update_ticks())
            for tick in (*axis.majorTicks, *axis.minorTicks):
                tick_artists.update(tick.get_children())
    hidden_artists = tick_artists - drawn_tick_labels
    return [
        text for text in figure.findobj(Text) if text.get_text() and text.get_visible() and text not in hidden_artists
    ]


def find_layout_errors(figure):
    """Return the texts that extend beyond the figure, and the pairs of texts that overlap."""
    figure.draw_without_rendering()  # which positions the legends
    boxes = [(text.get_text(), text.get_window_extent().padded(-0.5)) for text in list_drawn_texts(figure)]
    errors = [text for text, box in boxes if figure.bbox.count_contains(box.corners()) < 4]
    for (first_text, first_box), (second_text, second_box) in combinations(boxes, 2):
        if first_box.overlaps(second_box):
            errors.append((first_text, second_text))
    return errors


def test_redrawn_figures_have_the_style_and_the_selection(output_directory):
    names = [*SINGLE_FIGURE_NAMES, "post-fit-bins/ggf/pt600", "control/top/met"]
    figures = {name: pipeline.figure(output_directory, name).draw() for name in names}
    for name, figure in figures.items():
        footnote, *header_texts = (text.get_text() for text in figure.texts)
        assert {"CMS", "Preliminary"} < set(header_texts), name
        assert "Selection: " in footnote, name
        assert "400 GeV" in footnote, name
        assert not find_layout_errors(figure), name
    control_figure = figures["control/top/met"]
    assert "has_top_muon" in control_figure.texts[0].get_text()
    assert control_figure.axes[0].patches[0].get_label() == "tt̄"
    gain_curve = figures["sic"].axes[0].lines[0]
    assert to_hex(gain_curve.get_color()) == "#008080"
    assert gain_curve.get_label().startswith(LONG_TAGGER_LABEL[:20])


def test_twenty_processes_have_distinct_colours_and_a_negative_signal_is_below_zero(toys):
    samples = {}
    for index in range(20):
        path = f"{index}.root"
        toy.write_events(path, toy.make_events(300, 10 + index, first=10_000 * (index + 1)))
        samples[f"a-background-with-a-long-name-{index}"] = {"role": "minor", "files": path, "cross_section": 0.1}
    branches = toy.make_events(300, 5, signal=True, first=10**6)
    signed_weights = np.where(branches["FatJet"].msoftdrop[:, 0] > 130, -1.0, 1.0)
    toy.write_events("interference.root", branches | {"genWeight": signed_weights})
    samples["interference"] = {"role": "signal", "files": "interference.root", "cross_section": 0.01}
    histograms = {"msd": {"column": "msd", "bins": 20, "range": [40, 200]}}
    toy.run_analysis(samples, until="report", figures=["mass"], histograms=histograms)
    for name in "mass", "control/inclusive/msd":
        figure = pipeline.figure("out", name).draw()
        assert not find_layout_errors(figure), name
        assert figure.axes[0].get_ylim()[0] < 0, name
    colours = read_plot_metadata(Path("out")).colours
    assert len(set(colours.values())) == len(colours) == 23
