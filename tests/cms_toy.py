"""The `cms` preset on toy NanoAOD, in which each process has its own mass and double-b score."""

from typing import NamedTuple

import awkward as ak
import nano
import numpy as np
import toy_nanoaod
from scipy.special import ndtr

from higgsjet.config import Config, load_config
from higgsjet.settings import validate_settings


class ToyProcess(NamedTuple):
    mass: float | None
    """The peak of the jet mass, in GeV. None gives a falling spectrum."""
    score_mean: float
    """The mean of the double-b score, on the scale on which QCD's is a standard Gaussian."""
    events_per_qcd_event: float


QCD = ToyProcess(None, 0, 1)
PROCESSES = {
    "ggf": ToyProcess(125, 2.2, 0.004),
    "vbf": ToyProcess(125, 2.2, 0.004),
    "z": ToyProcess(91, 1.5, 0.03),
    "tt": ToyProcess(170, 0.7, 0.05),
    "qcd": QCD,
}
JET_ETA_SCALES = {"ggf": 0.3, "vbf": 1.3}
"""The factor on the small jets' η. Gluon fusion has no jets far apart, and VBF's are further apart than QCD's."""
N2 = ((0.3, 0.002), (0.012, 0.0))
"""The coefficients of the decorrelated cut on N2."""
FAST_SEARCH_SETTINGS = {
    "pt_edges": [450, 600, 1200],
    "efficiencies": [0.4, 0.12, 0.03],
    "order": [1, 1],
    "mass_bins": 8,
    "scan_masses": [90],
    "toys": 10,
    "replicas": 5,
}
"""Settings of `search` that make its fits fast."""


def make_preset_config(preset_name, samples, **changes):
    """Return a CMS preset with the eras of `samples`, its flat `jes` as the only systematic, and no fit."""
    preset = load_config(preset_name).model_dump(exclude_unset=True, exclude={"events"})
    eras = changes.get("eras") or {sample["era"]: preset["eras"][sample["era"]] for sample in samples.values()}
    top = preset["regions"]["top"]
    if isinstance(top["triggers"], dict):
        top["triggers"] = {era: triggers for era, triggers in top["triggers"].items() if era in eras}
    overrides = {
        "eras": eras,
        "systematics": {"jes": preset["systematics"]["jes"]},
        "taggers": [],
        "k_fold": False,
        "figures": [],
        "search": None,
        "samples": samples,
    }
    return validate_settings(Config, preset | overrides | changes, preset_name)


def make_config(samples, **changes):
    """Return `make_preset_config` of `cms`, with the fixed threshold `N2`."""
    return make_preset_config("cms", samples, **{"decorrelated": {"n2_ddt": {"coefficients": N2}}} | changes)


def make_released_config(samples, **changes):
    """Return `make_config` with the selection of version 0.3.0's preset, which is in Python functions."""
    signal = {"pt": [450, 1200], "msd": [40, 201], "n2_ddt": [None, 0], "met": [None, 140]}
    signal |= {name: [0, 0] for name in ("n_muons", "n_electrons", "n_taus", "n_b_opposite")}
    vbf = signal | {"is_vbf": [1, 1]}
    top = {"pt": [400, 1200], "msd": [40, 201], "n2_ddt": [None, 0], "n_muons": [1, 1], "n_electrons": [0, 0]}
    top |= {"n_taus": [0, 0], "has_top_muon": [1, 1], "n_b_outside": [1, None]}
    candidate = {"score": "FatJet_btagDDBvLV2", "among": 2, "min_pt": 200, "windows": {"FatJet_jetId": [2, None]}}
    preset = load_config("cms")
    settings = {
        "python": "higgsjet.presets.cms_columns",
        "eras": {sample["era"]: {"luminosity": preset.eras[sample["era"]].luminosity} for sample in samples.values()},
        "selection": {
            "jets": {"min_pt": 400},
            "b_tag": None,
            "candidate": candidate,
            "particles": False,
            "max_n2": None,
        },
        "cuts": {"triggers": ["HLT_PFJet500", "HLT_AK8PFJet400_TrimMass30"], "filters": ["Flag_goodVertices"]},
        "regions": {
            "ggf": {"data": "jetht", "windows": signal | {"is_vbf": [0, 0]}},
            "vbf-low": {"data": "jetht", "pt_edges": [450, 1200], "windows": vbf | {"mjj": [None, 2000]}},
            "vbf-high": {"data": "jetht", "pt_edges": [450, 1200], "windows": vbf | {"mjj": [2000, None]}},
            "top": {"role": "control", "data": "muon", "triggers": ["HLT_Mu50"], "windows": top},
        },
    }
    shared = make_config(samples).model_dump(
        exclude_unset=True, exclude={"objects", "candidates", "columns", "corrections"}
    )
    return validate_settings(Config, shared | settings | changes, "cms")


def make_events(process, event_count, seed):
    """Return toy branches with the jet mass, double-b score, small jets and truth of `process`."""
    branches = toy_nanoaod.make_toy_events(event_count, seed, run=seed)
    rng = np.random.default_rng(seed)
    peak, score_mean, _ = PROCESSES.get(process, QCD)

    fat_jets = branches["FatJet"]
    jet_counts = ak.num(fat_jets)
    jet_count = ak.sum(jet_counts)
    mass = rng.normal(peak, 0.08 * peak, jet_count) if peak else 25 + rng.exponential(70, jet_count)
    is_leading = ak.flatten(ak.local_index(fat_jets)) == 0
    score = ndtr(rng.normal(score_mean, 1, len(mass))) * is_leading
    for name, values in ("msoftdrop", mass), ("btagDDBvLV2", np.asarray(score)):
        fat_jets = ak.with_field(fat_jets, ak.unflatten(values.astype("f4"), jet_counts), name)

    small_jets = branches["Jet"]
    small_jets = ak.with_field(small_jets, small_jets.eta * np.float32(JET_ETA_SCALES.get(process, 1)), "eta")

    truth = branches["GenPart"]
    boson_id = 25 if peak == 125 else 23
    pdg_ids = ak.where(abs(truth.pdgId) > 5, boson_id, np.sign(truth.pdgId) * 5)  # every quark becomes a b quark
    truth = ak.with_field(truth, ak.values_astype(pdg_ids, np.int32), "pdgId")
    branches |= toy_nanoaod.draw_subjets(fat_jets, rng)
    return branches | {"Jet": small_jets, "GenPart": truth, "genWeight": np.ones(event_count, "f4")}


def write_samples(directory, eras, qcd_event_count, strengths=None):
    """Write a file for each process and data set in each era, and return the `samples` section.

    The data has each process at its entry in `strengths`, or else at a strength of 1.
    """
    strengths = strengths or {}
    preset_eras = load_config("cms").eras
    data_branch_names = list(toy_nanoaod.make_toy_events(1, 0, data=True))
    samples = {}
    for era_index, era in enumerate(eras):
        data_parts = []
        for process_index, (process, (_, _, relative_rate)) in enumerate(PROCESSES.items()):
            seed = 100 * era_index + process_index + 1
            event_count = qcd_event_count if process == "qcd" else qcd_event_count // 4
            name = f"{process}-{era}"
            path = nano.write_events(directory / f"{name}.root", make_events(process, event_count, seed))
            cross_section = relative_rate * qcd_event_count / preset_eras[era].luminosity / 1000
            samples[name] = {"process": process, "era": era, "files": path, "cross_section": cross_section}
            observed_count = round(strengths.get(process, 1) * relative_rate * qcd_event_count)
            data_parts.append(make_events(process, observed_count, seed + 50))
        data = {branch: ak.concatenate([part[branch] for part in data_parts]) for branch in data_branch_names}
        for process in "jetht", "muon":
            path = nano.write_events(directory / f"{process}-{era}.root", data)
            samples[f"{process}-{era}"] = {"process": process, "era": era, "files": path}
    return samples


def make_search_config(samples, search=FAST_SEARCH_SETTINGS, **changes):
    """Return `make_config` with the preset's search, unblinded. The keys in `search` replace those of that section."""
    preset_search = load_config("cms").search.model_dump(exclude_unset=True)
    overrides = {
        "taggers": ["FatJet_btagDDBvLV2"],
        "k_fold": True,
        "fit": {"replicas": 20},
        "collisions": {"unblind": True},
        "search": preset_search | search,
    }
    return make_config(samples, **overrides | changes)
