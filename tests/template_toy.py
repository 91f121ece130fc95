"""Toy analyses for the template fit and the calibration, and the same template fit as cabinetry builds it."""

from pathlib import Path

import awkward as ak
import calibration_pulls
import numpy as np
import toy
import uproot

from higgsjet import pipeline

SIMULATION_RATIO = 4
EXPECTED_EVENTS = {"sig": 150, "qcd": 3000, "tt": 1500}
TRUE_FACTORS = {"sig": 1.7, "qcd": 1.05, "tt": 1.3}
"""The events in the data over `EXPECTED_EVENTS`."""
SCORE_EDGES = [-4.0, 0.0, 1.0, 2.0, 6.0]
PT_EDGES = [450.0, 550.0, 3000.0]
MASS_EDGES = [40.0, 80.0, 110.0, 138.0, 170.0, 240.0]
TEMPLATE_FIT = {
    "taggers": [],
    "regions": {
        "signal": {"windows": {"nMuon": [0, 0]}},
        "top": {"role": "control", "windows": {"nMuon": [1, 1]}},
    },
    "histograms": {
        "score": {"column": "FatJet_mine", "bins": SCORE_EDGES, "y": {"column": "pt", "bins": PT_EDGES}},
        "jet_mass": {"column": "msd", "bins": MASS_EDGES, "label": "Soft-drop mass [GeV]"},
    },
    "systematics": {
        "lumi": {"rate": 1.025},
        "qcd_rate": {"rate": [1.2, 0.85], "processes": "qcd"},
        "shower": {"weight": [1, "ShowerUp", "ShowerDown"]},
    },
    "template_fit": {"histograms": {"signal": "score", "top": "jet_mass"}, "free": ["tt"]},
    "collisions": {"unblind": True},
}


def make_process_events(process, event_count, seed, first=1):
    """Return the branches of `process`. Most tt̄ events have a muon, and few others do."""
    rng = np.random.default_rng([seed, 1])
    jet_fields = {"mine": rng.normal({"sig": 2, "qcd": 0, "tt": 0.7}[process], 1, event_count)}
    if process == "tt":
        jet_fields["msoftdrop"] = rng.normal(140, 35, event_count).clip(20)
    branches = toy.make_events(event_count, seed, signal=process == "sig", first=first, **jet_fields)
    slope = 0.03 * jet_fields["mine"]
    has_muon = rng.random(event_count) < (0.6 if process == "tt" else 0.03)
    return branches | {"nMuon": has_muon.astype(np.int32), "ShowerUp": 1.02 + slope, "ShowerDown": 0.99 - slope}


def write_data(path, parts):
    """Write the concatenated branches `parts` as collision data, and return them."""
    branches = {name: ak.concatenate([part[name] for part in parts]) for name in parts[0] if name != "genWeight"}
    branches["event"] = 1 + np.arange(len(branches["event"]))
    toy.write_events(path, branches)
    return branches


def write_template_samples(seed=0, simulation_ratio=SIMULATION_RATIO):
    """Write three processes and data to the working directory. Return their `samples` entries and their branches."""
    rng = np.random.default_rng(seed)
    samples = {"bkg": None}
    branches = {}
    data_parts = []
    for name, event_count in EXPECTED_EVENTS.items():
        branches[name] = make_process_events(name, simulation_ratio * event_count, rng.integers(2**30))
        samples[name] = {
            "role": "signal" if name == "sig" else "background",
            "files": toy.write_events(f"{name}.root", branches[name]),
            "cross_section": event_count / toy.EVENTS_PER_PB,
        }
        data_parts.append(make_process_events(name, rng.poisson(TRUE_FACTORS[name] * event_count), rng.integers(2**30)))
    branches["data"] = write_data("data.root", data_parts)
    return samples | toy.DATA, branches


def run_template_fit(samples, out="out", until="fit", **settings):
    """Run `TEMPLATE_FIT` with `settings` in place of its keys, and return the results."""
    return toy.run_analysis(samples, out, until, **TEMPLATE_FIT | settings)


def build_cabinetry_workspace(branches, directory):
    """Return the workspace of `TEMPLATE_FIT` that cabinetry builds, from histograms that it fills from `branches`."""
    import cabinetry

    directory = Path(directory)
    directory.mkdir()
    for name, sample in branches.items():
        jet = sample["FatJet"][:, 0]
        score_bins = np.digitize(jet.mine.to_numpy(), SCORE_EDGES) - 1
        columns = {key: np.asarray(sample[key]) for key in ("nMuon", "ShowerUp", "ShowerDown")}
        columns["bin_number"] = 2 * score_bins + np.digitize(jet.pt.to_numpy(), PT_EDGES) - 0.5
        columns["msd"] = jet.msoftdrop.to_numpy()
        with uproot.recreate(directory / f"{name}.root") as file:
            file.mktree("tree", {key: values[toy.apply_default_selection(sample)] for key, values in columns.items()})
    weight = f"{1 / SIMULATION_RATIO} + 0 * msd"
    config = {
        "General": {
            "Measurement": "fit",
            "POI": "mu",
            "HistogramFolder": str(directory / "histograms"),
            "InputPath": str(directory / "{SamplePath}.root"),
        },
        "Regions": [
            {"Name": "signal", "Filter": "nMuon == 0", "Variable": "bin_number", "Binning": list(range(9))},
            {"Name": "top", "Filter": "nMuon == 1", "Variable": "msd", "Binning": MASS_EDGES},
        ],
        "Samples": [
            {"Name": "data", "Tree": "tree", "SamplePath": "data", "Data": True},
            *({"Name": name, "Tree": "tree", "SamplePath": name, "Weight": weight} for name in EXPECTED_EVENTS),
        ],
        "Systematics": [
            {
                "Name": "lumi_rate",
                "Type": "Normalization",
                "Up": {"Normalization": 0.025},
                "Down": {"Normalization": 1 / 1.025 - 1},
            },
            {
                "Name": "qcd_rate",
                "Type": "Normalization",
                "Up": {"Normalization": 0.2},
                "Down": {"Normalization": -0.15},
                "Samples": "qcd",
            },
            {
                "Name": "shower",
                "Type": "NormPlusShape",
                "Up": {"Weight": f"ShowerUp / {SIMULATION_RATIO}"},
                "Down": {"Weight": f"ShowerDown / {SIMULATION_RATIO}"},
            },
        ],
        "NormFactors": [
            {"Name": "mu", "Samples": "sig", "Nominal": 1, "Bounds": [-10, 20]},
            {"Name": "tt", "Samples": "tt", "Nominal": 1, "Bounds": [0, 10]},
        ],
    }
    cabinetry.configuration.validate(config)
    cabinetry.templates.build(config)
    return cabinetry.workspace.build(config)


def make_jet_events(jets, seed):
    """Return events whose candidates are `jets`, all of which pass the b-tag."""
    return toy.make_events(len(jets.pt), seed, pt=jets.pt, msoftdrop=jets.mass, mine=jets.score, btagHbb=1.0)


def write_calibration_samples(seed=0, probe_count=6000):
    """Write probes, a background and data with `calibration_pulls.INJECTED`, and return their `samples` entries."""
    rng = np.random.default_rng(seed)
    samples = {"sig": None, "bkg": None}
    data_parts = []
    generators = {"w": calibration_pulls.generate_probes, "other": calibration_pulls.generate_background}
    for name, generate in generators.items():
        simulated = make_jet_events(generate(rng, SIMULATION_RATIO * probe_count, calibration_pulls.Truth()), seed)
        path = toy.write_events(f"{name}.root", simulated)
        samples[name] = {"role": "background", "files": path, "cross_section": probe_count / toy.EVENTS_PER_PB}
        data_parts.append(make_jet_events(generate(rng, rng.poisson(probe_count), calibration_pulls.INJECTED), seed))
    write_data("top_data.root", data_parts)
    return samples | {"data": {"role": "data", "files": "top_data.root"}}


def make_calibration_config(samples, calibration={}, **settings):  # noqa: B006
    """Return the config that calibrates FatJet_mine. `calibration` and `settings` replace keys."""
    defaults = {
        "taggers": [],
        "regions": {"top": {"role": "control"}},
        "histograms": {"jet_mass": {"column": "msd", "bins": 8, "range": [50, 130]}},
        "calibration": calibration_pulls.SETTINGS.model_dump() | calibration,
        "collisions": {"unblind": True},
    }
    return toy.make_config(samples, **defaults | settings)


def run_calibration(samples, out="out", until="fit", **settings):
    """Run `make_calibration_config(samples, **settings)` in this process, and return the results."""
    return pipeline.run(make_calibration_config(samples, **settings), out, workers=1, until=until)
