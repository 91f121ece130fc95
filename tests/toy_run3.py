"""Toy NanoAOD in the layouts of v12 and v15, and correctionlib files with the inputs of CMS's own."""

import json

import awkward as ak
import numpy as np
import toy_nanoaod
from toy_nanoaod import add_fields, draw_flag_branches, flatten_field

TRIGGERS = (
    "HLT_AK8PFJet425_SoftDropMass30",
    "HLT_AK8PFJet425_SoftDropMass40",
    "HLT_AK8PFJet230_SoftDropMass40_PNetBB0p06",
    "HLT_AK8PFJet250_SoftDropMass40_PNetBB0p06",
    "HLT_AK8PFJet250_SoftDropMass40_PFAK8ParticleNetBB0p35",
    "HLT_QuadPFJet70_50_40_35_PFBTagParticleNet_2BTagSum0p65",
    "HLT_PFHT340_QuadPFJet70_50_40_40_PNet2BTagMean0p70",
)
MUON_ID = "NUM_LooseID_DEN_TrackerMuons"
VETO_MAP = "Summer22_23Sep2023_RunCD_V1"
BAD_CRYSTAL_RUN = 362_500
BAD_CRYSTAL_FRACTION = 0.04


def _drop_fields(collection, *names):
    return collection[[name for name in collection.fields if name not in names]]


def _draw_composition(rng, jet_count):
    """Return the energy fractions and multiplicities of jets, of which a few fail each cut of the jet ID."""

    def draw_fraction(outlier_range, outlier_rate=0.03):
        is_outlier = rng.random(jet_count) < outlier_rate
        return np.where(is_outlier, rng.uniform(*outlier_range, jet_count), rng.uniform(0.02, 0.42, jet_count))

    def draw_multiplicity():
        is_low = rng.random(jet_count) < 0.06
        return np.where(is_low, rng.integers(0, 3, jet_count), rng.integers(3, 60, jet_count)).astype("u1")

    fractions = {name: draw_fraction((0.7, 1)) for name in ("chEmEF", "muEF")}
    fractions |= {
        "neHEF": draw_fraction((0.97, 1)),
        "neEmEF": draw_fraction((0.85, 1)),
        "chHEF": draw_fraction((0, 0.02)),
    }
    return fractions, {"chMultiplicity": draw_multiplicity(), "neMultiplicity": draw_multiplicity()}


def _convert_fat_jets(jets, rng, version):
    double_b = flatten_field(jets, "btagDDBvLV2")
    other_scores = rng.random((3, len(double_b)))
    fractions, multiplicities = _draw_composition(rng, len(double_b))
    jets = _drop_fields(jets, "btagDDBvLV2")
    if version == 12:
        scores = {"XbbVsQCD": double_b, "XccVsQCD": 0.3 * other_scores[0], "QCD": other_scores[1] * (1 - double_b)}
        return add_fields(jets, **{f"particleNet_{name}": score for name, score in scores.items()})
    total = 0.4 + 0.3 * other_scores[0]
    scores = {
        "Xbb": total * double_b,
        "QCD": total * (1 - double_b),
        "Xcc": 0.15 * other_scores[1],
        "Xcs": 0.15 * other_scores[2],
        "massCorrX2p": rng.normal(0.95, 0.1, len(double_b)),
    }
    scores = {f"globalParT3_{name}": score for name, score in scores.items()}
    return add_fields(_drop_fields(jets, "jetId"), **scores, **fractions, **multiplicities)


def _convert_jets(jets, rng, version, is_bad_crystal_event):
    """Return the small jets. In each event of `is_bad_crystal_event`, the second one is in or near the bad crystal."""
    b_score = flatten_field(jets, "btagDeepFlavB")
    jet_count = len(b_score)
    fields, multiplicities = _draw_composition(rng, jet_count)
    is_noise = ak.to_numpy(ak.flatten((ak.local_index(jets) == 1) & is_bad_crystal_event))
    fields |= {
        "eta": np.where(is_noise, rng.uniform(-0.55, -0.05, jet_count), flatten_field(jets, "eta")),
        "phi": np.where(is_noise, rng.uniform(-2.15, -1.75, jet_count), flatten_field(jets, "phi")),
        "neEmEF": np.where(is_noise, rng.uniform(0.88, 1, jet_count), fields["neEmEF"]),
        "muonSubtrFactor": fields["muEF"] * (rng.random(jet_count) < 0.1),
        "btagPNetB": b_score**1.3,
    }
    if version == 12:
        return add_fields(_drop_fields(jets, "puId"), **fields, jetId=flatten_field(jets, "jetId").astype("u1"))
    return add_fields(_drop_fields(jets, "puId", "jetId"), **fields, **multiplicities, btagUParTAK4B=b_score**1.7)


def _draw_impact_parameters(leptons, rng):
    count = len(flatten_field(leptons, "pt"))
    return add_fields(leptons, dz=rng.normal(0, 0.05, count), dxy=rng.normal(0, 0.025, count))


def _draw_missing_pt(rng, name, pt, phi):
    """Return the branches of the missing pT `name`, with an asymmetric shift of the unclustered energy."""
    nominal = pt * np.exp(1j * phi)
    shift = rng.normal(0, 10, len(pt)) + 1j * rng.normal(0, 10, len(pt))
    branches = {}
    for suffix, vector in ("", nominal), ("UnclusteredUp", nominal + shift), ("UnclusteredDown", nominal - 0.8 * shift):
        branches[f"{name}_pt{suffix}"] = np.abs(vector).astype("f4")
        branches[f"{name}_phi{suffix}"] = np.angle(vector).astype("f4")
    return branches


def make_toy_events(event_count, seed, version, data=False):
    """Return the events of `toy_nanoaod` in the layout of NanoAOD `version`, which is 12 or 15."""
    run2 = toy_nanoaod.make_toy_events(event_count, seed, data=data, run=BAD_CRYSTAL_RUN if data else 1)
    rng = np.random.default_rng([seed, version])
    branches = {name: values for name, values in run2.items() if not name.startswith(("MET_", "Tau", "fixedGrid"))}
    branches["Rho_fixedGridRhoFastjetAll"] = run2["fixedGridRhoFastjetAll"]
    branches |= draw_flag_branches(rng, event_count, TRIGGERS, 0.2)
    branches |= draw_flag_branches(rng, event_count, ["Flag_hfNoisyHitsFilter"], 0.99)

    is_bad_crystal_event = rng.random(event_count) < BAD_CRYSTAL_FRACTION
    branches["FatJet"] = _convert_fat_jets(run2["FatJet"], rng, version)
    branches["Jet"] = _convert_jets(run2["Jet"], rng, version, is_bad_crystal_event)
    pt = np.where(is_bad_crystal_event, rng.uniform(90, 145, event_count), rng.exponential(60, event_count))
    phi = np.where(is_bad_crystal_event, rng.normal(1.2, 0.1, event_count), rng.uniform(-np.pi, np.pi, event_count))
    branches |= _draw_missing_pt(rng, "PuppiMET", pt, phi)
    if version == 12:
        branches |= {name: values for name, values in run2.items() if name.startswith("MET_")}
    else:
        branches |= _draw_missing_pt(rng, "PFMET", run2["MET_pt"], run2["MET_phi"])

    branches["Muon"] = _draw_impact_parameters(run2["Muon"], rng)
    electron_count = len(flatten_field(run2["Electron"], "pt"))
    branches["Electron"] = add_fields(
        _draw_impact_parameters(run2["Electron"], rng),
        mvaNoIso_WP90=rng.random(electron_count) < 0.7,
        pfRelIso03_all=rng.exponential(0.1, electron_count),
    )
    return branches


def write_toy_events(path, event_count, seed, version, data=False):
    """Write `make_toy_events`, and return the path as a string."""
    return toy_nanoaod.write_branches(path, make_toy_events(event_count, seed, version, data))


def _build_binning(edges_by_input, content):
    """Return a correctionlib table that raises an error outside its edges, as CMS's tables do."""
    return {
        "nodetype": "multibinning",
        "inputs": list(edges_by_input),
        "edges": [np.asarray(edges, float).tolist() for edges in edges_by_input.values()],
        "content": np.ravel(content).astype(float).tolist(),
        "flow": "error",
    }


def _build_category(input_name, nodes_by_key):
    content = [{"key": key, "value": node} for key, node in nodes_by_key.items()]
    return {"nodetype": "category", "input": input_name, "content": content}


def _build_correction(name, input_types, node):
    inputs = [{"name": input_name, "type": input_type} for input_name, input_type in input_types.items()]
    return {"name": name, "version": 1, "inputs": inputs, "output": {"name": "value", "type": "real"}, "data": node}


def write_corrections(path):
    """Write muon scale factors, a veto map, jet IDs and a mass correction under CMS's names, and return the path.

    The jet ID differs from CMS's recipe, so that a test can tell which of the two was applied.
    """
    muon_edges = {"eta": [0, 0.9, 1.2, 2.4], "pt": [15, 80, 150, 10_000]}
    nominal = np.linspace(0.9, 1.06, 9)
    muon_factors = {"nominal": nominal, "systup": nominal**2 + 0.12, "systdown": nominal - 0.03}
    muon_id = _build_category("scale_factors", {key: _build_binning(muon_edges, x) for key, x in muon_factors.items()})

    veto_edges = {"eta": np.linspace(-5.191, 5.191, 21), "phi": np.linspace(-np.pi, np.pi, 19)}
    veto_values = 100 * (np.random.default_rng(1).random((20, 18)) < 0.03)
    veto_map = _build_category("type", {"jetvetomap": _build_binning(veto_edges, veto_values)})

    id_inputs = dict.fromkeys(("eta", "chHEF", "neHEF", "chEmEF", "neEmEF", "muEF"), "real")
    id_inputs |= dict.fromkeys(("chMultiplicity", "neMultiplicity", "multiplicity"), "int")
    id_edges = {"eta": [-5.2, 5.2], "neHEF": [0, 0.9, 1.01], "multiplicity": [0, 15, 1000]}
    jet_id = _build_binning(id_edges, [[0, 1], [0, 0]])

    mass_edges = {"mdivpt": [-1, 0.2, 10], "logpt": [0, 6.3, 10], "eta": [-10, 0, 10]}
    corrections = [
        _build_correction(MUON_ID, {"eta": "real", "pt": "real", "scale_factors": "string"}, muon_id),
        _build_correction(VETO_MAP, {"type": "string", "eta": "real", "phi": "real"}, veto_map),
        _build_correction("AK4PUPPI_Tight", id_inputs, jet_id),
        _build_correction("AK8PUPPI_Tight", id_inputs, jet_id),
        _build_correction(
            "msdfjcorr", dict.fromkeys(mass_edges, "real"), _build_binning(mass_edges, np.linspace(0.96, 1.1, 8))
        ),
    ]
    path.write_text(json.dumps({"schema_version": 2, "corrections": corrections}))
    return str(path)
