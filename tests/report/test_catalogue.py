"""The registry of figures, and the addition of a figure to it."""

import subprocess
import sys
from functools import partial

import pytest
from synthetic_run import build_metadata, build_run

import higgsjet.report
from higgsjet.report.catalogue import FIGURES
from higgsjet.report.figure_spec import FigureSpec, get_caption
from higgsjet.report.page import list_drawings, write_report

NEW_FIGURE_MODULE = """
from higgsjet.report.figure_spec import add_caption
from higgsjet.report.plotting import create_single_panel

@add_caption("AUC by tagger", "On test events.")
def draw_auc_bars(run):
    figure, ax = create_single_panel()
    ax.bar(list(run.results.taggers), [result.auc for result in run.results.taggers.values()])
    return figure
"""


def reserve_path(output_directory, name):
    path = output_directory / name
    path.parent.mkdir(exist_ok=True)
    return path


def test_the_catalogue_does_not_import_matplotlib():
    code = "import sys, higgsjet.report.catalogue; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("name", FIGURES)
def test_every_entry_names_a_function_with_a_caption(name):
    assert get_caption(FIGURES[name].load_function(), default_title=name).text


@pytest.mark.parametrize(("name", "expected_luminosity"), [("roc", "10"), ("ranking", "4")])
def test_a_figure_states_its_selection_and_the_luminosity_of_its_fit(name, expected_luminosity):
    run = build_run()
    run.search.luminosity = 4
    footnote, corner_text = list_drawings(run, name)[name]().texts
    assert footnote.get_text() == "Selection: pT > 450 GeV; Signal region: met < 140."
    assert corner_text.get_text() == f"{expected_luminosity} fb$^{{-1}}$ (13 TeV)"


def test_an_entry_by_region_has_a_drawing_for_each_region_and_pt_bin():
    assert list(list_drawings(build_run(), "post-fit-bins")) == ["post-fit-bins/signal/pt450"]


def test_a_figure_is_added_by_one_file_and_one_entry(tmp_path, monkeypatch):
    (tmp_path / "added_by_test.py").write_text(NEW_FIGURE_MODULE)
    monkeypatch.setattr(higgsjet.report, "__path__", [*higgsjet.report.__path__, str(tmp_path)])
    monkeypatch.setitem(FIGURES, "auc", FigureSpec("added_by_test:draw_auc_bars", any_tagger=True))
    write_report(build_run(), None, ["auc"], partial(reserve_path, tmp_path), advance_progress=lambda: None)
    assert sorted(path.name for path in tmp_path.glob("figures/*")) == ["auc.pdf", "auc.png"]
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<h2>AUC by tagger</h2>" in html
    assert "<figcaption>On test events.</figcaption>" in html


def test_the_results_of_a_fit_without_a_report_class_are_a_table(tmp_path):
    run = build_run()
    run.results.fits["counting"] = {"z": 1.23456, "window": {"name": "<peak>", "edges": [1, 2]}}
    write_report(run, None, [], partial(reserve_path, tmp_path), advance_progress=lambda: None)
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<h2>The counting fit</h2>" in html
    assert "<td>z</td><td>1.235</td>" in html
    assert "<td>window.name</td><td>&lt;peak&gt;</td>" in html
    assert "1.235" in (tmp_path / "tables/counting.tex").read_text()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "100 fb (13 TeV) + 8 fb (13.6 TeV)"),
        ({"energies": {"2022EE": 13_000}}, "108 fb (13 TeV)"),
        ({"luminosities": {"2018": 100, "early": 8}}, "108 fb"),
        ({"source": "Pythia 8, 14 TeV"}, "Pythia 8, 14 TeV, 108 fb"),
    ],
)
def test_the_corner_has_the_luminosity_at_each_known_energy(fields, expected):
    defaults = {"luminosity": 108, "luminosities": {"2017": 40, "UL2018": 60, "2022EE": 8}}
    assert build_metadata(**defaults | fields).corner_text.replace("$^{-1}$", "") == expected
