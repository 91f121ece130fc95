"""Jet substructure with fastjet's awkward interface alone, as the speed baseline and the tests' reference."""

import warnings

import awkward as ak
import fastjet
import numpy as np
import uproot
import vector

vector.register_awkward()

INCLUSIVE_RADIUS = 1000.0  # reclusters all constituents of a jet into one tree


def read_particles(path):
    """Return a file's `PFCands` as Cartesian four-vectors in float64."""
    branches = uproot.open(path)["Events"].arrays([f"PFCands_{name}" for name in ("pt", "eta", "phi", "mass")])
    fields = {name.removeprefix("PFCands_"): ak.values_astype(branches[name], np.float64) for name in branches.fields}
    polar = ak.zip(fields, with_name="Momentum4D")
    return ak.zip({"px": polar.px, "py": polar.py, "pz": polar.pz, "E": polar.E}, with_name="Momentum4D")


def compute_substructure(particles, radius, min_pt):
    """Return a row for each jet, hardest first within an event. Each FastJet call processes all events."""
    sequence = fastjet.ClusterSequence(particles, fastjet.JetDefinition(fastjet.antikt_algorithm, radius))
    jets = sequence.inclusive_jets(min_pt)
    order = ak.argsort(jets.pt, ascending=False)
    constituents = ak.to_packed(ak.flatten(sequence.constituents(min_pt)[order]))
    return measure_jets(ak.flatten(jets[order]), constituents, radius)


def measure_jets(jets, constituents, radius):
    """Return the observables of a flat array of jets, under the column names that higgsjet uses."""
    cambridge = fastjet.JetDefinition(fastjet.cambridge_algorithm, INCLUSIVE_RADIUS)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "dcut and exclusive jets")
        tree = fastjet.ClusterSequence(constituents, cambridge)
        groomed = tree.exclusive_jets_softdrop_grooming(beta=0, symmetry_cut=0.1, R0=radius)
        groomed_tree = fastjet.ClusterSequence(ak.with_name(groomed.constituents, "Momentum4D"), cambridge)
        n2 = groomed_tree.exclusive_jets_energy_correlator(njets=1, beta=1, func="n2")
        lund = tree.exclusive_jets_lund_declusterings(1)[:, 0]
    (tau1_half,) = np.asarray(tree.njettiness(njets=[1], beta=0.5, R0=radius)).T
    tau1, tau2 = np.asarray(tree.njettiness(njets=[1, 2], beta=1, R0=radius)).T
    (tau2_two,) = np.asarray(tree.njettiness(njets=[2], beta=2, R0=radius)).T
    with np.errstate(invalid="ignore"):
        beta3 = tau1_half**2 * np.sqrt(tau2) / tau2_two
    return ak.Array(
        {
            "pt": jets.pt,
            "eta": jets.eta,
            "phi": jets.phi,
            "mass": np.maximum(jets.mass, 0),
            "n_constituents": ak.num(constituents),
            "msd": np.maximum(groomed.msoftdrop, 0),
            "n2": np.where(ak.num(groomed.constituents) >= 3, n2, np.nan),
            "tau1": tau1.copy(),
            "tau2": tau2.copy(),
            "beta3": beta3,
            "lund_delta": lund.Delta,
            "lund_kt": lund.kt,
        }
    )


def flatten_column(column):
    return np.ma.filled(ak.to_numpy(ak.ravel(column)), np.nan)


def compute_max_differences(actual_table, expected_table):
    """Return the largest relative difference in each column, or infinity if its shape or its NaNs differ.

    Masses are compared relative to at least 1 GeV, because a photon's mass is the square root of a rounding error.
    """
    differences = {}
    for name in expected_table.fields:
        actual = flatten_column(actual_table[name])
        expected = flatten_column(expected_table[name])
        if actual.shape != expected.shape or not np.array_equal(np.isnan(actual), np.isnan(expected)):
            differences[name] = np.inf
        elif name in ("mass", "msd"):
            differences[name] = np.nanmax(np.abs(actual**2 - expected**2) / (2 * np.maximum(expected**2, 1)))
        else:
            differences[name] = np.nanmax(np.abs(actual - expected) / np.maximum(np.abs(expected), 1e-9))
    return differences
