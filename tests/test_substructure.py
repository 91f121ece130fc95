"""`higgsjet.substructure` on arrays as people bring them."""

from functools import partial

import awkward as ak
import fastjet
import numpy as np
import pytest
import vector
from manual import ROOT, list_code_blocks
from numpy.testing import assert_allclose

from higgsjet import substructure
from higgsjet.analysis.substructure import inputs
from higgsjet.errors import UserError
from higgsjet.substructure import compute_observables

NAMES = ["pt", "msd", "n2", "d2", "tau2", "tau3", "tau32", "beta3", "n_constituents"]
COUNTS = [30, 0, 12, 1, 40, 2]


@pytest.fixture(scope="module")
def jets():
    rng = np.random.default_rng(1)
    size = sum(COUNTS)
    fields = {"pt": rng.exponential(20, size), "eta": rng.normal(1, 0.2, size), "phi": rng.normal(3, 0.2, size)}
    return ak.unflatten(vector.zip(fields | {"mass": np.full(size, 0.14)}), COUNTS)


def assert_equal_records(actual, expected):
    for name in NAMES:
        assert_allclose(ak.ravel(actual[name]), ak.ravel(expected[name]), rtol=1e-6, atol=1e-6, err_msg=name)


def test_observables_follow_their_definitions_and_empty_jets_are_undefined(jets):
    observables = compute_observables(jets, [*NAMES, "lund_kt"])
    assert observables.n_constituents.tolist() == COUNTS
    assert_allclose(observables.pt[[0, 2]], ak.sum(jets, axis=1).pt[[0, 2]])
    assert observables.tau32[0] == observables.tau3[0] / observables.tau2[0]
    assert np.isnan([observables.msd[1], observables.d2[3], observables.n2[5], observables.tau32[5]]).all()
    assert ak.num(observables.lund_kt)[[1, 3, 5]].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    "coordinates",
    [
        ("E", "px", "py", "pz"),
        ("pt", "eta", "phi", "mass"),
        ("pt", "eta", "phi", "energy"),
        ("pt", "rapidity", "phi", "mass"),
        ("pt", "rapidity", "phi", "E"),
    ],
)
def test_zero_padded_array_equals_the_lists(jets, coordinates):
    columns = [ak.fill_none(ak.pad_none(getattr(jets, name), 50, clip=True), 0) for name in coordinates]
    padded = np.stack([ak.to_numpy(column) for column in columns], axis=-1)
    actual = compute_observables(padded.reshape(2, 3, 50, 4), NAMES, coordinates=coordinates)
    assert ak.num(actual).tolist() == [3, 3]
    assert_equal_records(actual, compute_observables(jets, NAMES))


def test_masked_structured_and_big_endian_arrays_equal_plain_ones():
    coordinates = ("pt", "eta", "phi")
    plain = np.array([[[300, 0, 0], [200, 0.4, 0], [20, 0.1, 0.3], [5, 0.2, 0.1], [0, 0, 0]]], float)
    expected = compute_observables(plain, NAMES, coordinates=coordinates)
    structured = plain.view([(name, float) for name in coordinates])[..., 0]
    masked = np.ma.masked_invalid(np.where(plain[..., :1] > 0, plain, np.nan))
    for array in structured, masked, plain.astype(">f8"):
        assert_equal_records(compute_observables(array, NAMES, coordinates=coordinates), expected)


def test_nesting_and_missing_jets_are_kept(jets):
    expected = compute_observables(jets, NAMES)
    events = ak.unflatten(ak.pad_none(jets, 35), [2, 0, 4])
    actual = compute_observables(events, NAMES)
    assert ak.num(actual).tolist() == [2, 0, 4]
    assert_equal_records(actual, expected)
    leading = compute_observables(ak.firsts(events), NAMES)
    assert ak.is_none(leading).tolist() == [False, True, False]
    assert_equal_records(leading[[0, 2]], expected[[0, 2]])
    masked = compute_observables(events.mask[ak.num(events, axis=2) != 40][::-1], NAMES)
    assert ak.is_none(masked, axis=1).tolist() == [[False, False, True, False], [], [False, False]]
    assert_equal_records(ak.drop_none(masked), expected[[2, 3, 5, 0, 1]])
    assert compute_observables(events[1:2], NAMES).tolist() == [[]]


@pytest.mark.parametrize(
    ("constituents", "options", "message"),
    [
        (np.ones((2, 5, 4)), {}, "names of its coordinates"),
        (np.full((2, 5, 3), np.nan), {"coordinates": ("px", "py", "pz")}, "not finite"),
        (np.ones((2, 5, 4)), {"coordinates": ("px", "py", "pz")}, "names of its coordinates"),
        (np.ones((1, 2001, 3)), {"coordinates": ("px", "py", "pz")}, "the limit is 2000"),
        (ak.Array([{"pt": [1.0], "eta": [0.0], "phi": [0.0]}]), {}, "use ak.zip"),
        (ak.Array([[{"pt": 1.0}]]), {}, "need the fields"),
        (ak.Array([{"pt": 1.0, "eta": 0.0, "phi": 0.0}]), {}, "a list of particles for each jet"),
        (ak.Array([[{"pt": 1.0, "eta": 0.0, "phi": 0.0}]]), {"names": ["msdd"]}, "did you mean 'msd'"),
    ],
)
def test_invalid_input_gives_a_message(constituents, options, message):
    with pytest.raises(UserError, match=message):
        compute_observables(constituents, **{"names": NAMES} | options)


def cluster_with_fastjet(constituents, algorithm, radius):
    """Return the sequence of FastJet's scalar interface, which owns the pseudojets that it gives."""
    pseudojets = [fastjet.PseudoJet(particle.px, particle.py, particle.pz, particle.E) for particle in constituents]
    return fastjet.ClusterSequence(pseudojets, fastjet.JetDefinition(algorithm, radius))


def test_result_is_independent_of_the_batch_size(jets, monkeypatch):
    expected = compute_observables(jets, [*NAMES, "lund_kt"])
    expected_tree = substructure.compute_lund_tree(jets)
    monkeypatch.setattr(inputs, "PARTICLES_PER_BATCH", 20)
    actual = compute_observables(jets, [*NAMES, "lund_kt"])
    assert_equal_records(actual, expected)
    assert actual.lund_kt.tolist() == expected.lund_kt.tolist()
    assert substructure.compute_lund_tree(jets).tolist() == expected_tree.tolist()


@pytest.mark.parametrize("exponent", [0.5, 1, 2])
def test_shapes_equal_contrib_for_particles_at_any_azimuth(exponent):
    rng = np.random.default_rng(2)
    fields = {"pt": rng.exponential(20, 400), "eta": rng.normal(0, 1, 400), "phi": rng.uniform(-3.14, 3.14, 400)}
    particles = ak.unflatten(vector.zip(fields | {"mass": np.zeros(400)}), 20)
    actual = compute_observables(particles, ["n2", "c2", "d2", "tau2", "tau3"], z_cut=0, angular_exponent=exponent)
    momenta = ak.from_regular(ak.zip({name: getattr(particles, name) for name in ("px", "py", "pz", "E")}))
    sequence = fastjet.ClusterSequence(momenta, fastjet.JetDefinition(fastjet.cambridge_algorithm, 1000.0))
    for name in "n2", "c2", "d2":
        assert_allclose(actual[name], sequence.exclusive_jets_energy_correlator(beta=exponent, func=name), rtol=1e-9)
    taus = np.asarray(sequence.njettiness(njets=[2, 3], beta=exponent, R0=0.8))
    assert_allclose(np.column_stack([actual.tau2, actual.tau3]), taus, rtol=1e-6)


def test_soft_drop_returns_the_input_records_of_the_groomed_jet(jets):
    labelled_jets = ak.with_field(jets, ak.local_index(jets), "index")
    groomed_jets = substructure.apply_soft_drop(labelled_jets, z_cut=0.3)
    observables = compute_observables(jets, ["msd", "zg", "rg"], z_cut=0.3)
    assert 0 < ak.count(groomed_jets.pt) < sum(COUNTS)
    assert jets[groomed_jets["index"]].pt.tolist() == groomed_jets.pt.tolist()
    assert_allclose(ak.sum(groomed_jets, axis=1).mass[[0, 2, 4]], observables.msd[[0, 2, 4]])
    roots = substructure.compute_lund_tree(groomed_jets)[[0, 2, 4], 0]
    assert_allclose([roots.z, roots.delta], [observables.zg[[0, 2, 4]], observables.rg[[0, 2, 4]]])
    assert np.isnan([observables.zg[3], observables.rg[1]]).all()


def test_lund_tree_equals_the_parents_in_fastjet(jets):
    trees = substructure.compute_lund_tree(jets)
    assert ak.num(trees).tolist() == [max(count - 1, 0) for count in COUNTS]
    assert trees[trees.depth == 0].kt.tolist() == compute_observables(jets, ["lund_kt"]).lund_kt.tolist()
    splittings = trees[4].tolist()
    sequence = cluster_with_fastjet(jets[4], fastjet.cambridge_algorithm, 1000.0)
    stack = [(sequence.inclusive_jets()[0], 0, -1, 0)]
    while stack:
        node, index, parent, depth = stack.pop()
        harder = fastjet.PseudoJet()
        softer = fastjet.PseudoJet()
        assert node.has_parents(harder, softer) == (index >= 0)
        if index >= 0:
            actual = splittings[index]
            psi = np.arctan2(softer.rap() - harder.rap(), harder.delta_phi_to(softer))
            expected = {"delta": harder.delta_R(softer), "mass": node.m(), "psi": psi, "parent": parent, "depth": depth}
            assert {name: actual[name] for name in expected} == pytest.approx(expected)
            stack += [(harder, actual["harder"], index, depth), (softer, actual["softer"], index, depth + 1)]


def test_color_ring_is_that_of_the_three_hardest_subjets(jets):
    sequence = cluster_with_fastjet(jets[4], fastjet.antikt_algorithm, 0.15)
    first, second, third, *_ = fastjet.sorted_by_pt(sequence.inclusive_jets(5))
    expected = (third.squared_distance(first) + third.squared_distance(second)) / first.squared_distance(second)
    color_rings = compute_observables(jets, ["color_ring"], subjet_radius=0.15).color_ring
    assert color_rings[4] == pytest.approx(expected)
    assert np.isnan(color_rings[[1, 3, 5]].to_numpy()).all()


def test_images_equal_histograms(jets):
    charged_jets = ak.with_field(jets, ak.local_index(jets) % 3 - 1, "charge")
    jet_images = substructure.compute_jet_images(charged_jets, pixels=8, radius=0.3, rotate=False).to_numpy()
    event_images = substructure.compute_event_images(jets, pixels=8, max_eta=1.1).to_numpy()
    lund_images = substructure.compute_lund_images(jets, pixels=8, ln_inverse_delta=(0, 3), ln_kt=(-1, 4)).to_numpy()
    assert not (jet_images[1].any() or event_images[1].any() or lund_images[1].any())

    def fill_histogram(rows, columns, ranges, weights=None):
        return np.histogram2d(np.asarray(rows), np.asarray(columns), 8, ranges, weights=weights)[0]

    particles = charged_jets[4]
    axis = ak.sum(jets, axis=1)[4]
    pt = particles.pt.to_numpy()
    is_charged = particles.charge.to_numpy() != 0
    for channel, weights in enumerate([pt * is_charged, pt * ~is_charged, 1.0 * is_charged]):
        expected = fill_histogram(particles.eta - axis.eta, jets[4].deltaphi(axis), [(-0.3, 0.3)] * 2, weights)
        assert_allclose(jet_images[4, :, :, channel], expected, rtol=1e-6)
    expected = fill_histogram(particles.eta, np.arctan2(particles.py, particles.px), [(-1.1, 1.1), (-np.pi, np.pi)], pt)
    assert_allclose(event_images[4], expected[..., None], rtol=1e-6)
    plane = compute_observables(jets, ["lund_kt", "lund_delta"])[4]
    expected = fill_histogram(np.log(plane.lund_kt), -np.log(plane.lund_delta), [(-1, 4), (0, 3)]) > 0
    assert expected.any() and np.array_equal(lund_images[4, :, :, 0], expected)


@pytest.mark.parametrize("angle", [0.3, 2, -1.7])
def test_jet_image_has_the_harder_prong_in_the_higher_row(angle):
    padded = np.zeros((2, 1, 5, 3))
    padded[1, 0, :2] = [[300, 0, 0], [200, 0.5 * np.cos(angle), 0.5 * np.sin(angle)]]
    images = substructure.compute_jet_images(padded, pixels=5, radius=0.6, coordinates=("pt", "eta", "phi"))
    assert isinstance(images, np.ndarray) and images.shape == (2, 1, 5, 5, 1)
    assert images[1, 0, :, 2, 0].tolist() == [0, 200, 0, 300, 0]


@pytest.mark.parametrize("name", sorted(set(substructure.__all__) - {"compute_observables"}))
def test_each_function_keeps_the_nesting_and_accepts_no_particles(jets, name):
    function = getattr(substructure, name)
    expected = function(jets).tolist()
    events = ak.unflatten(jets.mask[np.arange(len(jets)) != 2], [2, 0, 4])
    assert function(events).tolist() == [expected[:2], [], [None, *expected[3:]]]
    assert function(jets[1:2]).tolist() == expected[1:2]
    assert len(function(jets[:0])) == 0


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (substructure.compute_jet_images, {"pixels": 129}, "pixels"),
        (substructure.compute_event_images, {"max_eta": 0}, "max_eta"),
        (substructure.compute_lund_images, {"ln_kt": (2, 1)}, "ln_kt"),
        (substructure.apply_soft_drop, {"z_cut": 0.6}, "z_cut"),
        (partial(compute_observables, names=["n2"]), {"angular_exponent": np.nan}, "angular_exponent"),
    ],
)
def test_invalid_argument_is_named(jets, function, options, message):
    with pytest.raises(UserError, match=message):
        function(jets, **options)


def test_manual_examples_run():
    namespace = {}
    exec("".join(list_code_blocks(ROOT / "docs/substructure.md", "python")), namespace)
    assert namespace["density"].sum() == ak.count(namespace["primary"].kt) > 0
