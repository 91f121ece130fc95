"""The inputs of the mass-blind tagger."""

import awkward as ak
import fastjet
import numpy as np
import pytest
from numpy.testing import assert_allclose

from higgsjet.analysis.events import select_b_hadrons
from higgsjet.analysis.features.scale_free import (
    FEATURES,
    KINEMATIC_SHAPES,
    TRACK_SHAPES,
    build_missing_pt_set,
    build_scale_free_sets,
)
from higgsjet.analysis.images import dense
from higgsjet.analysis.jets.clustering import cluster_anti_kt
from higgsjet.analysis.kinematics import (
    COMPONENTS,
    IMPACT_PARAMETERS,
    build_lists,
    build_vectors,
    convert_to_cartesian,
    get_components,
    get_labels,
    get_parent_indices,
    wrap_angle,
)
from higgsjet.analysis.substructure.declustering import SoftDropSettings
from higgsjet.analysis.substructure.measure import compute_substructure

SHAPES = KINEMATIC_SHAPES | TRACK_SHAPES


@pytest.fixture(scope="module")
def jets(higgs_events):
    """Return jets that are clustered without the truth, so they include those without the Higgs boson."""
    return ak.flatten(cluster_anti_kt(higgs_events.particles[:100], 0.8, 450))


@pytest.fixture(scope="module")
def massive_jets(jets):
    return jets[measure_jets(jets.constituents).msd > 60]


@pytest.fixture(scope="module")
def original_features(jets):
    return compute_features(jets.constituents)


def measure_jets(constituents):
    return compute_substructure(constituents, 0.8, SoftDropSettings(), with_splitting_indices=True)


def compute_features(constituents):
    """Return a (jets, rows) array for each (set name, feature name)."""
    features = {}
    for set_name, values in build_scale_free_sets(constituents, measure_jets(constituents)).items():
        columns = np.moveaxis(dense(values, SHAPES[set_name]), 2, 0)
        for feature, column in zip(FEATURES[set_name], columns, strict=True):
            features[set_name, feature] = column
    return features


def rescale_jets(jets, angle_factor=1.0, pt_factor=1.0):
    """Return massless constituents, with their angles from the jet axis and their pT multiplied by the factors."""
    particles = ak.flatten(jets.constituents)
    axes = jets[get_parent_indices(jets.constituents)]
    y = np.asarray(axes.rapidity + angle_factor * (particles.rapidity - axes.rapidity))
    phi = np.asarray(axes.phi) + angle_factor * wrap_angle(np.asarray(particles.phi - axes.phi))
    p4 = convert_to_cartesian(pt_factor * np.asarray(particles.pt), y, phi, np.zeros(len(y)))
    return build_lists(build_vectors(p4, **get_labels(jets.constituents)), np.asarray(ak.num(jets.constituents)))


def negate_fields(particles, *names):
    for name in names:
        particles = ak.with_field(particles, -particles[name], name)
    return particles


def assert_features_close(actual, expected):
    for key, values in expected.items():
        assert_allclose(actual[key], values, atol=1e-3, err_msg=str(key))


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda particles: particles.rotateZ(2.2), id="rotation"),
        pytest.param(lambda particles: particles[:, ::-1], id="reversed order"),
        pytest.param(lambda particles: negate_fields(particles, "py", "d0"), id="reflection in phi"),
        pytest.param(lambda particles: negate_fields(particles, "pz", "dz"), id="reflection in eta"),
    ],
)
def test_features_are_invariant_under_symmetries(jets, original_features, transform):
    assert len(original_features) == sum(len(FEATURES[name]) for name in SHAPES)
    assert_features_close(compute_features(transform(jets.constituents)), original_features)


def test_features_are_independent_of_pt(jets):
    assert_features_close(compute_features(rescale_jets(jets, pt_factor=1.7)), compute_features(rescale_jets(jets)))


def test_features_are_independent_of_mass(massive_jets):
    """This holds up to terms in the angle squared, which occasionally change the order of a clustering."""
    heavy_jets = rescale_jets(massive_jets)
    light_jets = rescale_jets(massive_jets, angle_factor=0.5)
    assert np.median(measure_jets(light_jets).msd / measure_jets(heavy_jets).msd) == pytest.approx(0.5, abs=0.01)
    expected = compute_features(heavy_jets)
    actual = compute_features(light_jets)
    for (set_name, feature), values in expected.items():
        difference = np.abs(actual[set_name, feature] - values)[expected[set_name, "present"] > 0]
        # A feature that scaled with the mass would differ by ln 2.
        assert np.quantile(difference, 0.9) < 0.03, (set_name, feature)


def test_kinematic_features_are_independent_of_impact_parameters(jets, original_features):
    actual = compute_features(jets.constituents[[*COMPONENTS, "charge", "pdgId"]])
    assert {set_name for set_name, _ in actual} == set(KINEMATIC_SHAPES)
    assert all(np.array_equal(values, original_features[key]) for key, values in actual.items())


@pytest.mark.parametrize("missing_value", [-1.0, 0.0, np.nan])
def test_unmeasured_tracks_are_not_displaced(jets, missing_value):
    particles = jets.constituents
    for name in IMPACT_PARAMETERS:
        particles = ak.with_field(particles, ak.full_like(particles[name], missing_value), name)
    features = compute_features(particles)
    assert all(np.isfinite(values).all() for values in features.values())
    assert not features["track_constituents", "tracked"].any()
    assert not features["track_constituents", "displaced"].any()


@pytest.mark.slow
@pytest.mark.parametrize(
    "subset",
    [
        pytest.param(np.s_[:0], id="no jets"),
        pytest.param(np.s_[:, :1], id="one particle"),
        pytest.param(np.s_[:, :2], id="two particles"),
        pytest.param(np.s_[:, [0, 0, 0]], id="three identical particles"),
    ],
)
def test_features_of_degenerate_jets_are_finite(jets, subset):
    particles = ak.to_packed(ak.from_regular(jets.constituents[subset]))
    for values in compute_features(particles).values():
        assert len(values) == len(particles)
        assert np.isfinite(values).all()


def test_subjets_agree_with_fastjet(massive_jets):
    constituents = rescale_jets(massive_jets)  # massless, so that the angular unit is m_SD / pT
    substructure = measure_jets(constituents)
    radii = 0.8 * substructure.msd / substructure.pt
    subjet_z = compute_features(constituents)["blind_subjets", "sqrt_z"] ** 2
    agreements = []
    for particles, radius, actual_z in zip(constituents, radii, subjet_z, strict=True):
        pseudojets = [fastjet.PseudoJet(*p4) for p4 in get_components(particles).T.tolist()]
        subjets = fastjet.JetDefinition(fastjet.antikt_algorithm, radius)(pseudojets)
        expected_z = [subjet.pt() / ak.sum(particles.pt) for subjet in subjets[:2]]
        agreements.append(np.allclose(expected_z, actual_z[:2], atol=0.02))
    assert np.mean(agreements) > 0.95


def test_displaced_tracks_identify_the_b_prongs(higgs_events):
    events = higgs_events[ak.num(select_b_hadrons(higgs_events.truth, 20)) == 2]
    hadrons = select_b_hadrons(events.truth, 20)
    jets = cluster_anti_kt(events.particles, 0.8, 450)
    jets = jets[(jets.deltaR(hadrons[:, 0]) < 0.7) & (jets.deltaR(hadrons[:, 1]) < 0.7)][:, :1]
    hadrons = hadrons[ak.num(jets) > 0]
    constituents = ak.flatten(jets).constituents
    features = compute_features(constituents)
    substructure = measure_jets(constituents)
    expected_separation = np.asarray(hadrons[:, 0].deltaR(hadrons[:, 1]) * substructure.pt / substructure.msd)
    assert np.mean(np.abs(features["track_summary", "ln_apart"][:, 0] - np.log(expected_separation)) < 0.2) > 0.85
    is_displaced = features["track_constituents", "displaced"] > 0.9
    assert np.mean(features["track_constituents", "signed_d0"][is_displaced] > 0) > 0.65


@pytest.mark.parametrize("jet_phi", [0.0, 2.5])
def test_missing_pt_equals_that_of_a_neutrino_in_the_jet(jet_phi):
    pt = np.array([500.0, 600, 5])  # the jet, its recoil, and a particle at right angles
    phi = jet_phi + np.array([0, np.pi, np.pi / 2])
    p4 = convert_to_cartesian(pt, np.array([1.0, -0.5, 3]), phi, np.zeros(3))
    sets = build_missing_pt_set(build_lists(build_vectors(p4), np.array([3])), p4[:, :1])
    expected = [1, np.arcsinh(0.2 / 0.02), np.log(1.2), np.log(0.01 + 0.02)]
    assert_allclose(dense(sets["missing_summary"], (1, 4))[0, 0], expected, rtol=1e-5)
