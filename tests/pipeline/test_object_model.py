"""Runs with objects, candidates and expressions: their yields, their blinding, and the reuse of their shards."""

import json
from copy import deepcopy
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest
import toy
from numpy.testing import assert_allclose
from object_toy import SETTINGS, make_branches

from higgsjet import pipeline
from higgsjet.config import Config, load_config, to_yaml
from higgsjet.errors import UserError
from higgsjet.processors import processor
from higgsjet.settings import validate_settings


@pytest.fixture
def branches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    branches = make_branches(1)
    toy.write_events("tt.root", branches)
    return branches


def run_analysis(settings=SETTINGS, **changes):
    pipeline.run(validate_settings(Config, settings | changes, "test"), "out", workers=1, until="histogram")


def read_counts(region, name, variation=None, process="tt"):
    path = f"regions/{region}/all/{process}/{name}"
    histogram = toy.read_histogram(f"{path}_variations")[:, variation] if variation else toy.read_histogram(path)
    return histogram.values()


class PlainSelection:
    def __init__(self, branches, scale=1.0, min_signal_pt=450, min_jet_pt=30, muon_pt="pt"):
        jets = branches["Jet"]
        self.jets = ak.with_field(jets, scale * jets.pt, "pt")[scale * jets.pt > min_jet_pt]
        self.muons = branches["Muon"][(branches["Muon"][muon_pt] > 20) & branches["Muon"].looseId]
        fatjets = branches["FatJet"][scale * branches["FatJet"].pt > 250]
        fatjets = ak.pad_none(fatjets[ak.argsort(fatjets.tag, ascending=False)], 2)
        self.first_mass, self.second_mass = (np.asarray(ak.fill_none(fatjets.msoftdrop[:, i], np.nan)) for i in (0, 1))
        first_pt = scale * np.asarray(ak.fill_none(fatjets.pt[:, 0], 0))
        muon_count = np.asarray(ak.num(self.muons))
        self.masks = {
            "signal": (first_pt > min_signal_pt) & (muon_count == 0) & (self.second_mass > 50),
            "top": (first_pt > 400) & (muon_count >= 1),
        }

    def count_ht(self, region, weights=1.0):
        weights = weights * self.masks[region]
        return np.histogram(np.asarray(ak.sum(self.jets.pt, axis=1)), [0, 300, 1e5], weights=weights)[0]


def test_histograms_equal_plain_code_in_each_region_and_variation(branches):
    run_analysis()
    for variation, scale in ("nominal", 1), ("jes_up", 1.05), ("jes_down", 0.95):
        plain = PlainSelection(branches, scale)
        for region, mask in plain.masks.items():
            assert mask.sum() > 100
            assert_allclose(read_counts(region, "ht", variation), plain.count_ht(region))
            expected = np.histogram(np.asarray(ak.flatten(plain.jets.pt[mask])), [0, 100, 1e5])[0]
            assert_allclose(read_counts(region, "jet_pt", variation), expected)


def test_config_survives_being_written_as_yaml(branches):
    config = validate_settings(Config, SETTINGS, "test")
    Path("mine.yaml").write_text(to_yaml(config))
    loaded = load_config("mine.yaml")
    assert (loaded.objects, loaded.regions, loaded.selection) == (config.objects, config.regions, config.selection)


@pytest.fixture
def count_file_reads(monkeypatch):
    """Return a function that gives the number of chunks that have been read from input files."""
    calls = []
    select_events = processor.select_events
    monkeypatch.setattr(processor, "select_events", lambda *arguments: calls.append(1) or select_events(*arguments))
    return calls.__len__


@pytest.mark.slow
def test_edit_opens_no_input_file_unless_it_needs_more_events_or_branches(branches, count_file_reads):
    settings = deepcopy(SETTINGS)
    run_analysis(settings)
    settings["objects"]["jets"]["cut"] = "pt > 20"
    settings["regions"]["signal"]["cuts"][0] = "h1.pt > 500"
    settings["systematics"]["jes"]["jet_energy"] = 0.1
    run_analysis(settings)
    assert_allclose(read_counts("signal", "ht", "jes_up"), PlainSelection(branches, 1.1, 500, 20).count_ht("signal"))
    settings["regions"]["top"]["cuts"][0] = "h1.pt > 600"
    run_analysis(settings, corrections={"weights": {"half": {"branches": [0.5]}}})
    assert_allclose(read_counts("signal", "ht"), PlainSelection(branches, 1, 500, 20).count_ht("signal", 0.5))
    assert count_file_reads() == 1
    assert len(list(Path("out").glob("tensors/*/tt/*"))) == 1

    settings["regions"]["signal"]["cuts"][0] = "h1.pt > 300"
    run_analysis(settings)
    assert_allclose(read_counts("signal", "ht"), PlainSelection(branches, 1, 300, 20).count_ht("signal"))
    assert count_file_reads() == 2
    run_analysis(settings, columns={"ht": "sum(jets.pt * jets.tag)"})
    assert count_file_reads() == 3


def test_shard_does_not_grow_with_the_variations(branches):
    sizes = []
    for count in 1, 20:
        run_analysis(systematics={f"jes{index}": {"jet_energy": 0.01} for index in range(count)})
        sizes += [path.stat().st_size for path in Path("out").glob("tensors/*/tt/*")]
    assert sizes[0] == sizes[1]


def test_each_region_has_its_own_blinding_and_hidden_data_is_not_stored(branches):
    data = make_branches(2, is_data=True)
    toy.write_events("data.root", data)
    regions = deepcopy(SETTINGS["regions"])
    regions["signal"]["blind"] = {"h2.msoftdrop": [110, 140]}
    regions["top"]["blind"] = {}
    samples = SETTINGS["samples"] | {"data": {"role": "data", "files": "data.root"}}
    run_analysis(samples=samples, regions=regions)
    plain = PlainSelection(data)
    is_in_window = (plain.second_mass >= 110) & (plain.second_mass <= 140)
    assert (is_in_window & plain.masks["signal"]).sum() > 10
    assert_allclose(read_counts("signal", "ht", process="data"), plain.count_ht("signal", 1.0 * ~is_in_window))
    assert_allclose(read_counts("top", "ht", process="data"), plain.count_ht("top"))
    (shard,) = Path("out").glob("tensors/*/data/*")
    is_stored = np.isin(data["event"], pq.read_table(shard)["event"])
    assert not np.any(is_stored & is_in_window & ~plain.masks["top"])
    run_analysis(samples=samples, regions=regions, collisions={"unblind": True})
    assert_allclose(read_counts("signal", "ht", process="data"), plain.count_ht("signal"))


def write_muon_table(flow):
    """Write a scale factor of 0.9 below 50 GeV and 0.8 above, which starts at 20 GeV, and return its weight."""
    binning = {"nodetype": "binning", "input": "pt", "edges": [20.0, 50.0, 1e4], "flow": flow}
    sides = {"nominal": 1.0, "up": 1.1, "down": 0.9}
    content = [{"key": key, "value": binning | {"content": [0.9 * side, 0.8 * side]}} for key, side in sides.items()]
    correction = {
        "name": "id",
        "version": 1,
        "inputs": [{"name": "pt", "type": "real"}, {"name": "side", "type": "string"}],
        "output": {"name": "weight", "type": "real"},
        "data": {"nodetype": "category", "input": "side", "content": content},
    }
    Path("muon.json").write_text(json.dumps({"schema_version": 2, "corrections": [correction]}))
    return {"file": "muon.json", "name": "id", "inputs": {"pt": "pt", "side": list(sides)}}


def test_scale_factor_is_a_product_over_the_selected_objects(branches):
    run_analysis(corrections={"weights": {"muon_id": write_muon_table("error") | {"per": "muons"}}})
    plain = PlainSelection(branches)
    for variation, side in ("nominal", 1), ("muon_id_up", 1.1):
        weights = np.asarray(ak.prod(side * ak.where(plain.muons.pt < 50, 0.9, 0.8), axis=1))
        assert_allclose(read_counts("top", "ht", variation), plain.count_ht("top", weights))
    assert_allclose(read_counts("signal", "ht", "muon_id_up"), plain.count_ht("signal"))


def test_weight_of_one_region_is_looked_up_only_there(branches):
    weight = write_muon_table("error") | {"regions": "top"}
    weight["inputs"]["pt"] = "muons[0].pt"
    run_analysis(corrections={"weights": {"trigger": weight}})
    plain = PlainSelection(branches, 1.05)
    weights = np.where(ak.fill_none(ak.firsts(plain.muons.pt), 0) < 50, 0.9, 0.8)
    assert_allclose(read_counts("top", "ht", "jes_up"), plain.count_ht("top", weights))
    assert_allclose(read_counts("signal", "ht", "jes_up"), plain.count_ht("signal"))


def test_table_must_cover_only_the_events_of_the_regions(branches):
    objects = SETTINGS["objects"] | {"muons": {"from": "Muon", "cut": "looseId"}}
    weights = {"muon_id": write_muon_table("error") | {"per": "muons"}}
    with pytest.raises(UserError, match="the correction id fails"):
        run_analysis(objects=objects, corrections={"weights": weights})
    regions = {"top": {"cuts": ["h1.pt > 400", "min(muons.pt) > 20"]}}
    run_analysis(objects=objects, corrections={"weights": weights}, regions=regions)
    plain = PlainSelection(branches)
    has_no_soft_muon = ~ak.any(branches["Muon"].looseId & (branches["Muon"].pt <= 20), axis=1)
    factors = np.asarray(ak.prod(ak.where(plain.muons.pt < 50, 0.9, 0.8), axis=1) * has_no_soft_muon)
    assert_allclose(read_counts("top", "ht"), plain.count_ht("top", factors))


def test_lookup_in_a_cut_skips_the_objects_that_earlier_conditions_drop(branches):
    write_muon_table("error")
    objects = SETTINGS["objects"] | {"jets": {"from": "Jet", "cut": "pt > 30 and table(pt, 'nominal') < 0.85"}}
    run_analysis(objects=objects, corrections={"lookups": {"table": {"file": "muon.json", "name": "id"}}})
    assert_allclose(read_counts("top", "ht"), PlainSelection(branches, min_jet_pt=50).count_ht("top"))


def test_b_tag_weights_scale_the_tagged_jets_and_keep_the_others_complementary(branches):
    b_tag = {"tagged": "tag > 0.7", "pt_edges": [30, 100, 1000], "eta_edges": [3]}
    weight = {"per": "jets[jets.hadronFlavour == 5]", "branches": [0.9, 1.0, 0.8], "b_tag": b_tag}
    run_analysis(corrections={"weights": {"b_tag": weight}})
    plain = PlainSelection(branches)
    jets = plain.jets[plain.jets.hadronFlavour == 5]
    selected_jets = ak.flatten(jets[ak.any(branches["FatJet"].pt >= 400, axis=1)])
    efficiencies = [ak.mean(selected_jets.tag[(selected_jets.pt >= 100) == is_hard] > 0.7) for is_hard in (False, True)]
    assert_allclose(
        np.ravel(json.loads(Path("out/b_tag_efficiencies.json").read_text())["tt"]["b_tag"][2]), efficiencies
    )
    efficiency = ak.where(jets.pt >= 100, efficiencies[1], efficiencies[0])
    for variation, factor in ("nominal", 0.9), ("b_tag_down", 0.8):
        weights = np.asarray(ak.prod(ak.where(jets.tag > 0.7, factor, (1 - factor * efficiency) / (1 - efficiency)), 1))
        assert_allclose(read_counts("top", "ht", variation), plain.count_ht("top", weights))


def test_variation_sample_with_the_nominal_events_has_the_nominal_b_tag_weights(branches):
    toy.write_events("other.root", branches)
    other_sample = SETTINGS["samples"]["tt"] | {"role": "variation", "files": "other.root"}
    weight = {"per": "jets", "branches": [0.9], "b_tag": {"tagged": "tag > 0.7"}}
    run_analysis(
        samples=SETTINGS["samples"] | {"other": other_sample},
        systematics={"model": {"samples": {"tt": "other"}}},
        corrections={"weights": {"b_tag": weight}},
    )
    assert_allclose(read_counts("top", "ht", "model_up"), read_counts("top", "ht"))


def test_systematic_takes_an_object_from_other_branches(branches):
    run_analysis(systematics={"muon_scale": {"branches": {"Muon_pt": ["Muon_ptUp", "pt"]}}})
    assert_allclose(read_counts("top", "ht", "muon_scale_up"), PlainSelection(branches, muon_pt="ptUp").count_ht("top"))
    assert_allclose(read_counts("top", "ht", "muon_scale_down"), PlainSelection(branches).count_ht("top"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"columns": {"ht": "sum(jets.ptt)"}}, r"no branch Jet_ptt, which columns\.ht, at character 5 .*'Jet_pt'"),
        ({"columns": {"ht": "2 * MET_ptt"}}, r"no branch MET_ptt, which columns\.ht, at character 5 .*'MET_pt'"),
        ({"columns": {"ht": "h2.isTight"}}, "for coffea's isTight, write jetId & 2"),
        ({"objects": SETTINGS["objects"] | {"jets": {"from": "Jets"}}}, r"objects\.jets\.from: .*did you mean 'Jet'"),
        ({"columns": {"ht": "1", "pt": "h2.pt"}}, "the name pt is taken"),
        ({"candidates": {"h1": "fatjets", "h2": "fatjets[1]"}}, r"candidates\.h1: .*one object in each event"),
        ({"regions": {"signal": {"cuts": ["h3.pt > 450"]}}}, r"regions\.signal\.cuts: at character 1 .*did you mean"),
        ({"systematics": {"met": {"unclustered_met": True}}, "columns": {"ht": "MET_pt"}}, "MET_ptUnclusteredUp"),
        ({"systematics": {"s": {"branches": {"Muon_eta": ["eta", "eta"]}}}}, "no expression reads Muon_eta"),
        ({"systematics": {"jes": {"jet_energy": 0.3}}}, r"pT grows by 1\.30: set corrections\.jets\.reach"),
    ],
)
def test_mistake_gives_a_message(branches, changes, message):
    with pytest.raises(UserError, match=message):
        run_analysis(**changes)


def test_search_mass_is_checked_as_an_expression():
    samples = {role: {"role": role, "files": f"{role}.root", "cross_section": 1} for role in ("signal", "background")}
    settings = SETTINGS | {
        "samples": samples,
        "columns": {"ht": "sum(jets.pt)", "score": "h1.tag"},
        "taggers": ["score"],
    }
    config = validate_settings(Config, settings | {"search": {"mass": "mass(h1, h2)"}}, "test")
    assert config.search.mass == "mass(h1, h2)"
    with pytest.raises(UserError, match=r"the fitted mass.*maas"):
        validate_settings(Config, settings | {"search": {"mass": "maas(h1, h2)"}}, "test")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"selection": {"max_n2": 0.3}}, "FatJet_n2b1, which selection.max_n2 needs"),
        ({"histograms": {"n2": {"column": "n2", "bins": [0, 1]}}}, "FatJet_n2b1, which .*n2"),
        ({"regions": {"signal": {"cuts": ["tau2 / tau1 < 0.5"]}}}, "FatJet_tau[12], which .*signal"),
    ],
)
def test_stored_substructure_is_required_only_where_it_is_used(branches, changes, message):
    toy.write_events("tt.root", branches | {"FatJet": ak.without_field(branches["FatJet"], "n2b1")})
    with pytest.raises(UserError, match=message):
        run_analysis(**changes)
    run_analysis()
    assert read_counts("signal", "ht").sum() > 0
