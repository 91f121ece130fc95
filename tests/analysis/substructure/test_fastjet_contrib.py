"""The observables equal the values that FastJet contrib's example programs print, to their last digit."""

import re

import awkward as ak
import numpy as np
import pytest
from numpy.testing import assert_allclose

from higgsjet.analysis.jets.clustering import cluster_anti_kt
from higgsjet.analysis.kinematics import build_vectors
from higgsjet.analysis.substructure.correlators import compute_n2
from higgsjet.analysis.substructure.declustering import SoftDropSettings, apply_soft_drop, decluster_jets
from higgsjet.analysis.substructure.measure import compute_substructure
from higgsjet.analysis.substructure.subjettiness import compute_n_subjettiness
from higgsjet.substructure import compute_observables

RADIUS = 1.0
PARTICLE_COUNT = 354


def cluster_example_event(reference_directory, min_pt):
    """Return the constituents of each jet above `min_pt` in contrib's example event."""
    p4 = np.loadtxt(reference_directory / "fjcontrib/single-event.dat").T
    event = ak.unflatten(build_vectors(p4), [PARTICLE_COUNT])
    return cluster_anti_kt(event, RADIUS, min_pt)[0].constituents


def read_program_output(reference_directory, program):
    return (reference_directory / "fjcontrib" / f"{program}.ref").read_text()


def test_soft_drop_equals_contrib(reference):
    output = read_program_output(reference, "RecursiveTools-example_softdrop")
    expected = re.findall(r"SoftDropped jet: +pt = (\S+) m = (\S+)", output)
    constituents = cluster_example_event(reference, 20)
    groomed_constituents = apply_soft_drop(constituents, decluster_jets(constituents), SoftDropSettings(beta=2), RADIUS)
    groomed_jets = ak.sum(groomed_constituents, axis=1)
    assert_allclose(np.column_stack([groomed_jets.pt, groomed_jets.mass]), np.array(expected, float), rtol=5e-6)


def test_modified_mass_drop_equals_contrib(reference):
    # That program uses C/A jets, of which the hardest is the same as anti-kt's.
    output = read_program_output(reference, "RecursiveTools-example_mmdt")
    expected = float(re.search(r"tagged +jet: +pt = \S+ m = (\S+)", output)[1])
    jets = compute_substructure(cluster_example_event(reference, 20), RADIUS, SoftDropSettings())
    assert jets.msd[0] == pytest.approx(expected, rel=5e-6)


def test_lund_plane_equals_contrib(reference):
    output = read_program_output(reference, "LundPlane-example")
    jet_lines = [line for line in output.splitlines() if line.startswith("(")]
    declusterings = decluster_jets(cluster_example_event(reference, 100))
    for line, splittings in zip(jet_lines, declusterings.splittings, strict=True):
        expected = np.array(re.findall(r"\((\S+), (\S+)\)", line), float)
        assert_allclose(np.column_stack([-np.log(splittings.delta), np.log(splittings.kt)]), expected, rtol=5e-6)


def test_n2_equals_contrib(reference):
    output = read_program_output(reference, "EnergyCorrelator-example")
    expected = re.findall(r"N2\(beta\)[^\n]*pt_R.*?1\.000 +(\S+)", output, re.DOTALL)
    assert_allclose(compute_n2(cluster_example_event(reference, 200)), np.array(expected, float), atol=5e-7)


def test_n_subjettiness_equals_contrib(reference):
    output = read_program_output(reference, "Nsubjettiness-example_basic_usage")
    expected = re.findall(r"^ +2\.000000 +(\S+) +(\S+) +(\S+)", output, re.MULTILINE)
    constituents = cluster_example_event(reference, 200)
    normalised_taus = compute_n_subjettiness(constituents, RADIUS, [(1, 2), (2, 2), (3, 2)])
    actual = np.array(normalised_taus) * np.asarray(ak.sum(constituents.pt, axis=1))
    assert_allclose(actual.T, np.array(expected, float), atol=5e-7)


def test_c2_and_d2_equal_contrib(reference):
    output = read_program_output(reference, "EnergyCorrelator-example")
    actual = compute_observables(cluster_example_event(reference, 200), ["c2", "d2"], radius=RADIUS, z_cut=0)
    for name in "C2", "D2":
        expected = re.findall(rf"EnergyCorrelator{name}:[^\n]*pt_R.*?1\.000 +(\S+)", output, re.DOTALL)
        assert_allclose(actual[name.lower()], np.array(expected, float), atol=5e-7)
