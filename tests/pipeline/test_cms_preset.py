"""The `cms` preset against a plain coffea processor that was written independently."""

import json

import awkward as ak
import nano
import numpy as np
import preset_comparison as comparison
import pyhf
import pytest
import toy_nanoaod
import toy_run3
import uproot
from cms_toy import N2, make_config
from plain_cms_run2 import REGIONS, PlainRun2
from plain_processor import Correction

from higgsjet import pipeline
from higgsjet.config import load_config

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Branch .* already exists")]

LUMINOSITIES = {"2016APV": 19.5, "2016": 16.8, "2017": 41.5, "2018": 59.8}


def test_every_region_of_every_era_equals_the_plain_processor(tmp_path):
    files = {
        era: toy_nanoaod.write_toy_events(tmp_path / f"{era}.root", 4000, seed) for seed, era in enumerate(LUMINOSITIES)
    }
    samples = {
        f"z-{era}": {"process": "z", "era": era, "files": path, "cross_section": 1} for era, path in files.items()
    }
    # The two data sets share all their events.
    data = {
        name: toy_nanoaod.write_toy_events(tmp_path / f"{name}.root", 4000, 9, data=True) for name in ("jetht", "muon")
    }
    samples |= {f"{name}-17": {"process": name, "era": "2017", "files": path} for name, path in data.items()}
    comparison.fill_mass_histograms(make_config(samples, collisions={"unblind": True}), tmp_path / "run")
    for era, path in files.items():
        expected = PlainRun2(era, n2=N2, jet_shifts={"jes": 0.02}).run(path)
        assert all(histogram.sum() > 0 for histogram in expected["nominal"].values())
        scale = comparison.compute_scale(path, LUMINOSITIES[era])
        comparison.assert_equals_plain(tmp_path / "run", era, ["z", "z-bb", "z-qq"], expected, scale)
    comparison.assert_equals_plain(tmp_path / "run", "2017", data, PlainRun2("2017", n2=N2).run(data["muon"]))


def build_sources(reference, *names):
    """Return jet-energy sources of CMS's own file, as entries of `systematics` and for the plain processor."""
    sources = {
        name: Correction(str(reference / comparison.JERC_FILE), comparison.get_source_name(name)) for name in names
    }
    return {name: {"jet_energy": source._asdict()} for name, source in sources.items()}, sources


def test_corrections_of_the_manual_and_real_sources_equal_the_plain_processor(reference, tmp_path):
    path = toy_nanoaod.write_toy_events(tmp_path / "tt.root", 4000, 5)
    changes = comparison.read_example("cms.md", tmp_path)
    systematics, sources = build_sources(reference, "Regrouped_Absolute", "Regrouped_FlavorQCD", "Total")
    changes["systematics"] |= systematics
    plain = PlainRun2(
        "2017",
        n2=N2,
        jet_shifts=sources,
        unclustered_met=True,
        muon_id=Correction(toy_run3.write_corrections(tmp_path / "muon_Z.json"), toy_run3.MUON_ID),
        mass_factor=Correction(toy_run3.write_corrections(tmp_path / "msdcorr.json"), "msdfjcorr"),
    )
    samples = {"tt": {"process": "tt", "era": "2017", "files": path, "cross_section": 1}}
    comparison.fill_mass_histograms(make_config(samples, **changes), tmp_path / "run")
    expected = plain.run(path)
    comparison.assert_every_variation_matters(expected)
    comparison.assert_equals_plain(tmp_path / "run", "2017", ["tt"], expected, comparison.compute_scale(path, 41.5))


@pytest.mark.parametrize(
    ("name", "score"), [("pfnano", "btagDDBvLV2"), ("nano_dimuon", "btagDDBvL"), ("nano_tt_v15", "globalParT3_Xbb")]
)
def test_every_region_on_the_public_files_equals_the_plain_processor(reference, tmp_path, name, score):
    path = str(reference / "cms" / f"{name}.root")
    is_data = name == "nano_dimuon"
    objects = load_config("cms").model_dump(exclude_unset=True)["objects"]
    objects["ranked_fatjets"]["sort_by"] = score
    changes = comparison.loosen_cuts("cms", "2017") | {"objects": objects, "collisions": {"unblind": True}}
    changes["decorrelated"] = {"n2_ddt": {"coefficients": [[0.5]]}}
    variations = {}
    if not is_data:
        systematics, sources = build_sources(reference, "Total")
        changes["systematics"] = systematics | {"unclustered": {"unclustered_met": True}}
        variations = {"jet_shifts": sources, "unclustered_met": True}
    sample = {"process": "jetht"} if is_data else {"process": "tt", "cross_section": 1}
    config = make_config({"sample": sample | {"era": "2017", "files": path}}, **changes)
    comparison.fill_mass_histograms(config, tmp_path / "run")
    expected = PlainRun2("2017", double_b=score, n2=((0.5,),), **comparison.LOOSE_CUTS, **variations).run(path)
    assert expected["nominal"]["ggf"].sum(flow=True) > 0
    scale = 1 if is_data else comparison.compute_scale(path, 41.5)
    comparison.assert_equals_plain(tmp_path / "run", "2017", [sample["process"]], expected, scale)


def count_data(directory, era):
    """Return the number of data events in each region."""
    with uproot.open(directory / "histograms.root") as file:
        return {
            region: sum(
                file[f"regions/{region}/{era}/{name}/msd"].values(flow=True).sum() for name in ("jetht", "muon")
            )
            for region in REGIONS
        }


def test_search_fits_every_region_and_era(tmp_path):
    samples = {}
    event_count = 8000
    for era, luminosity in ("2017", 41.5), ("2018", 59.8):
        # Every file is drawn alike, so QCD and tt̄ together explain the collisions.
        for i, (process, share) in enumerate({"ggf": 0.01, "qcd": 0.7, "tt": 0.3, "jetht": 0, "muon": 0}.items()):
            seed = 10 * int(era) + i
            path = toy_nanoaod.write_toy_events(tmp_path / f"{seed}.root", event_count, seed, data=not share, run=seed)
            size = {"cross_section": share * event_count / luminosity / 1000} if share else {}
            samples[f"{process}-{era}"] = {"process": process, "era": era, "files": path} | size
    search = {"pt_edges": [450, 600, 1200], "efficiencies": [0.5, 0.2], "order": [1, 1], "scan_masses": [90]}
    config = make_config(
        samples,
        taggers=["FatJet_btagDDBvLV2"],
        k_fold=True,
        fit={"replicas": 20},
        collisions={"unblind": True},
        systematics={"jes": {"jet_energy": 0.02}, "early": {"rate": 1.02, "eras": "2017"}},
        search=search | {"toys": 10, "replicas": 5, "mass_bins": 8},
    )
    actual = pipeline.run(config, tmp_path / "run", workers=1, until="fit").search.measurement
    assert actual.withheld is None and actual.z < 3
    assert {"jes", "early"} < {nuisance.name for nuisance in actual.nuisances}
    assert {nuisance.name: nuisance.error for nuisance in actual.nuisances}[
        "rate of qcd"
    ] < 0.9  # 1 without the control region

    spec = json.loads((tmp_path / "run/workspaces/search.json").read_text())
    assert pyhf.Workspace(spec).model().config.poi_name == "mu"
    for era in "2017", "2018":
        observed = {
            region: sum(np.sum(x["data"]) for x in spec["observations"] if x["name"].split()[1:3] == [region, era])
            for region in REGIONS
        }
        filled = count_data(tmp_path / "run", era)
        assert observed["top"] == filled["top"] > 100
        # Bins whose centre is outside the ρ window aren't fitted.
        assert all(0.9 * filled[region] < observed[region] <= filled[region] for region in filled), (observed, filled)


@pytest.mark.parametrize("form", ["RNTuple", "flat RNTuple"])
def test_rntuple_gives_the_yields_of_a_ttree(tmp_path, form):
    branches = toy_nanoaod.make_toy_events(2000, 1)
    counts = {f"n{name}": ak.num(x) for name, x in branches.items() if isinstance(x, ak.Array) and x.ndim == 2}
    path, tree = (
        nano.write_events(tmp_path / "a.root", branches | counts, form),
        nano.write_events(tmp_path / "b.root", branches),
    )
    for name, file in ("rntuple", path), ("tree", tree):
        sample = {"process": "tt", "era": "2017", "files": file, "cross_section": 1}
        pipeline.run(make_config({"tt": sample}), tmp_path / name, workers=1, until="histogram")
    assert pipeline.read_yields(tmp_path / "rntuple") == pipeline.read_yields(tmp_path / "tree")
