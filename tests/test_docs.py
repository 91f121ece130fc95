"""The manual's generated page, its links and its examples."""

import ast
import doctest
import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import awkward as ak
import cms_toy
import nano
import numpy as np
import pytest
import toy
import write_settings
import yaml
from manual import ROOT, list_code_blocks, run_tutorial

from higgsjet import extend, pipeline, report
from higgsjet.config import Config
from higgsjet.errors import UserError
from higgsjet.pipeline import fit_methods
from higgsjet.processors.user_code import compute_fingerprint
from higgsjet.report import catalogue
from higgsjet.settings import validate_settings

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def test_settings_page_is_current():
    assert write_settings.PAGE_PATH.read_text(encoding="utf-8") == write_settings.build_page(), (
        "run docs/write_settings.py"
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_configs_are_valid(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
    for text in list_code_blocks(page, "yaml"):
        validate_settings(Config, yaml.safe_load(text), page)


LHE_EVENT = """<event>
4 1 1 100 0.0075 0.118
21 -1 0 0 501 502 0 0 100 100 0 0 9
21 -1 0 0 503 501 0 0 -100 100 0 0 9
21 1 1 2 504 502 100 0 0 100 0 0 9
21 1 1 2 503 504 -100 0 0 100 0 0 9
</event>
"""


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # an example leaves its file to coffea
@pytest.mark.slow
def test_each_reference_function_documents_its_arguments_and_has_a_working_example(
    higgs_file, qcd_file, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(extend, "TAGGERS", {})
    shutil.copy(higgs_file, "higgs.root")
    shutil.copy(qcd_file, "qcd.root")
    head = '<LesHouchesEvents version="1.0">\n<init>\n2212 2212 6500 6500 0 0 0 0 3 1\n1 0.1 1 1\n</init>\n'
    Path("events.lhe").write_text(f"{head}{LHE_EVENT * 3}</LesHouchesEvents>\n")
    samples = {"higgs": {"role": "signal", "files": "higgs.root"}, "qcd": {"role": "background", "files": "qcd.root"}}
    settings = {"samples": samples, "taggers": ["lund-cnn", "beta3"], "figures": ["roc"], "fit": {"replicas": 20}}
    Path("mine.yaml").write_text(yaml.safe_dump(settings | {"training": {"max_epochs": 1, "stop_on": "loss"}}))
    pipeline.run("mine.yaml", "runs/mine", workers=1)
    for name in re.findall(r"(?m)^::: (.*)", (ROOT / "docs/reference.md").read_text(encoding="utf-8")):
        documented = resolve_name(name)
        if inspect.ismodule(documented) or documented.__name__ == "Picture":
            continue
        for parameter in inspect.signature(documented).parameters:
            assert re.search(rf"(?m)^ +\**{parameter}: ", documented.__doc__), name
        example = doctest.DocTestParser().get_doctest(
            documented.__doc__, dict(vars(inspect.getmodule(documented))), name, None, 0
        )
        assert example.examples, name
        assert not doctest.DocTestRunner().run(example).failed, name


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Branch .* already exists")
def test_cms_tutorial_gives_a_limit(tmp_path):
    parts = [cms_toy.make_events(name, count, seed) for name, count, seed in (("qcd", 41_500, 8), ("z", 1245, 9))]
    files = {name: cms_toy.make_events(name, 20_000, seed) for seed, name in enumerate(("ggf", "qcd", "z"), 1)}
    files["jetht"] = {
        name: ak.concatenate([part[name] for part in parts]) for name in parts[0] if "gen" not in name.lower()
    }
    for name, branches in files.items():
        (tmp_path / name).mkdir()
        nano.write_events(tmp_path / name / "1.root", branches)
    run_tutorial("tutorial-cms.md", tmp_path)
    assert pipeline.read_results(tmp_path / "runs/limit").search.measurement.upper_limit > 0
    assert (tmp_path / "runs/limit/combine/search.txt").exists() and (tmp_path / "limit.tar.gz").exists()


@pytest.mark.slow
def test_example_script_adds_its_cut_and_tagger_to_the_report(higgs_file, qcd_file, tmp_path):
    samples = {
        "higgs": {"role": "signal", "files": str(higgs_file)},
        "qcd": {"role": "background", "files": str(qcd_file)},
    }
    script = list_code_blocks(ROOT / "docs/extending.md", "python")[0]
    (tmp_path / "mine.py").write_text(
        script.replace("events=2000", f"samples={samples}, k_fold=False, figures=['roc']")
    )

    def run_script():
        process = subprocess.run([sys.executable, "mine.py"], cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stderr

    assert "train mine" in run_script()
    assert run_script() == ""  # nothing is stale
    page = (tmp_path / "runs/mine/report.html").read_text(encoding="utf-8")
    assert "<td>mine</td>" in page and "<td>central</td>" in page
    before, after = pipeline.read_results(tmp_path / "runs/mine").cutflow["qcd"][-2:]
    assert 0 < after.events < before.events


def test_fingerprint_changes_with_a_function_its_globals_and_its_closure():
    def fingerprint_function(limit=2, body="abs(x) < LIMIT", closure_value=1):
        namespace = {}
        exec(f"LIMIT = {limit}\ndef helper(x): return {body}\ndef make(n): return lambda x: n * helper(x)", namespace)
        return compute_fingerprint(namespace["make"](closure_value))

    assert fingerprint_function() == fingerprint_function()
    assert (
        len(
            {
                fingerprint_function(),
                fingerprint_function(limit=3),
                fingerprint_function(body="abs(x) > LIMIT"),
                fingerprint_function(closure_value=2),
            }
        )
        == 4
    )


@pytest.mark.parametrize("name", ["beta3", "baseline", "../up", "FatJet_mine"])
def test_tagger_name_that_is_taken_or_not_a_file_name_is_an_error(name):
    with pytest.raises(UserError, match="name"):
        extend.add_tagger(name, print, ["jet_image"])


def install_example_module(heading, package, monkeypatch):
    """Make the example file under a `heading` of extending.md a module of `package`, and return its registration."""
    section = (ROOT / "docs/extending.md").read_text(encoding="utf-8").partition(f"### {heading}\n")[2]
    file_name, source = re.search(r"(?s)Save it as `\S+/(\w+\.py)`.*?```python\n(.*?)```", section).groups()
    Path(file_name).write_text(source, encoding="utf-8")
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(Path.cwd())])
    return re.search(r"Add the line `(.*?)`", section)[1]


def test_example_fit_method_gives_the_significance_of_a_count(toys, monkeypatch):
    registration = install_example_module("A fit method", fit_methods, monkeypatch)
    for name, reference in ast.literal_eval(f"{{{registration}}}").items():
        monkeypatch.setitem(fit_methods.FIT_METHODS, name, reference)
    actual = toy.run_analysis().fits["counting"]["z"]
    counts = []
    for name, cross_section in ("sig", 0.01), ("bkg", 5):
        mass = np.asarray(toys[name]["FatJet"].msoftdrop[:, 0])
        is_counted = toy.apply_default_selection(toys[name]) & (mass >= 110) & (mass < 138)
        counts.append(cross_section * toy.EVENTS_PER_PB * is_counted.mean())
    assert actual == pytest.approx(counts[0] / np.sqrt(counts[1]), rel=0.01)


def test_example_figure_draws_the_auc_in_the_report(toys, monkeypatch):
    registration = install_example_module("A figure", report, monkeypatch)
    for name, spec in eval(f"{{{registration}}}", vars(catalogue)).items():
        monkeypatch.setitem(catalogue.FIGURES, name, spec)
    results = toy.run_analysis(until="report", figures=["auc"])
    (bar,) = pipeline.figure("out", "auc").draw().axes[0].patches
    assert bar.get_width() == pytest.approx(results.taggers["FatJet_mine"].auc)
    assert "AUC by tagger" in Path("out/report.html").read_text(encoding="utf-8")
