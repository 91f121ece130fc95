"""Named features from stored constituents, against a real JetClass-II file and plain NumPy."""

from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import synthetic_jetclass
import toy
import uproot
from numpy.testing import assert_allclose, assert_array_equal

from higgsjet import pipeline
from higgsjet.analysis.features.raw_constituents import StoredConstituents
from higgsjet.config import Config
from higgsjet.errors import UserError
from higgsjet.models import importance
from higgsjet.models.named_features import FeatureInputs, FeatureSpec
from higgsjet.models.named_networks import build_named_network
from higgsjet.models.settings import NamedNetworkSettings

DATA_CONFIG = """
new_variables:
  part_mask: ak.ones_like(part_energy)
  relative_energy: part_energy / jet_energy
  inverse_charge: part_charge / part_charge
inputs:
  wrapped:
    length: 60
    pad_mode: wrap
    vars: [[part_pt_log, 1.7, 0.7, -1, 2], [relative_energy, null], [inverse_charge, null], [jet_eta, 1, 2]]
  padded: {length: 60, vars: [[part_mask, null], [part_d0, 0, 1, -5, 5, 7], [part_isPhoton, null]]}
  jet: {length: 1, vars: [[jet_nparticles, 40, 0.1]]}
"""
ROLES = {"qcd": "background", "hbb": "signal"}


def select_jets(path, output_directory, **settings):
    """Return the rows of the shards of a run on all jets of one file."""
    labels = pipeline.inspect(path).labels
    samples = {"qcd": {"role": "background", "files": str(path), "labels": labels}}
    selection = {"jets": {"min_pt": 1}, "rho": None, "max_n2": None}
    config = Config(**{"samples": samples, "selection": selection, "taggers": []} | settings)
    pipeline.run(config, output_directory, workers=1, until="select")
    return toy.read_shard_rows(Path(output_directory).glob("tensors/*/qcd/*"))


def build_spec(**settings):
    return build_named_network(NamedNetworkSettings(python="a.py", **settings), ROLES, print).features


def read_sorted_jets(path):
    """Return the branches of a JetClass file, with the particles in order of falling pT."""
    with uproot.open(path) as file:
        jets = file["tree"].arrays(filter_name=["part_*", "jet_*"], how=dict)
    order = ak.argsort(np.hypot(jets["part_px"], jets["part_py"]), ascending=False)
    return {name: values[order] if name.startswith("part_") else values for name, values in jets.items()}


@pytest.fixture(scope="module")
def synthetic_jets(tmp_path_factory):
    directory = tmp_path_factory.mktemp("jets")
    synthetic_jetclass.write_jets(directory / "a.root", "Hbb", 60, seed=1, mean_particle_count=80)
    return read_sorted_jets(directory / "a.root"), select_jets(directory / "a.root", directory / "run")


def test_shard_has_each_constituent_once_and_no_unused_input(synthetic_jets):
    jets, rows = synthetic_jets
    assert ak.max(jets["jet_nparticles"]) > 128
    particles = StoredConstituents.from_columns(rows)
    for name in "part_px", "part_energy", "part_charge", "part_isMuon", "part_d0val", "part_dzerr":
        assert_allclose(particles[name], ak.ravel(jets[name]), rtol=1e-6, err_msg=name)
    tensors = {name for name in rows.fields if rows[name].ndim > 1} - {"lund_delta", "lund_kt", "lund_z"}
    assert tensors == {"raw_constituents", "soft_constituents", "jet_axis", "jet_image", "lund_image"}


def test_data_config_gives_the_inputs_of_a_loop_over_jets(synthetic_jets, tmp_path):
    jets, rows = synthetic_jets
    (tmp_path / "data.yaml").write_text(DATA_CONFIG)
    spec = build_spec(preprocess=str(tmp_path / "data.yaml"))
    assert FeatureSpec.model_validate_json(spec.model_dump_json()) == spec
    indices = np.random.default_rng(1).permutation(len(rows))
    inputs = FeatureInputs(spec, rows)(indices)
    assert {name: values.shape[1:] for name, values in inputs.items()} == spec.shapes
    assert_allclose(inputs["jet"][:, 0], np.clip((jets["jet_nparticles"][indices] - 40) / 10, -5, 5), atol=1e-6)
    for position, index in enumerate(indices):
        jet = {name: np.asarray(values[index], float) for name, values in jets.items()}
        jet_eta = np.arcsinh(jet["part_pz"].sum() / np.hypot(jet["part_px"].sum(), jet["part_py"].sum()))
        wrapped = [
            np.clip(0.7 * (np.log(np.hypot(jet["part_px"], jet["part_py"])) - 1.7), -1, 2),
            jet["part_energy"] / jet["part_energy"].sum(),
            abs(jet["part_charge"]),
            [max(2 * (jet_eta - 1), -5)],
        ]
        assert_allclose(inputs["wrapped"][position].T, [np.resize(row, 60) for row in wrapped], atol=1e-5)
        padded = np.array([np.ones_like(jet["part_px"]), np.tanh(jet["part_d0val"]), jet["part_isPhoton"]]).T
        assert_allclose(inputs["padded"][position], np.vstack([padded, [[0, 7, 0]] * 60])[:60], atol=1e-6)


def test_features_equal_the_branches_of_a_jetclass_file(reference, tmp_path):
    path = reference / "jetclass/jetclass2.root"
    rows = select_jets(path, tmp_path)
    jets = read_sorted_jets(path)
    names = [name for name in jets if name.startswith("part_")]
    inputs = FeatureInputs(build_spec(inputs={"particles": names, "jet": ["jet_eta"]}), rows)(np.arange(len(rows)))
    assert_array_equal(inputs["jet"][:, 0], jets["jet_eta"])
    for index, name in enumerate(names):
        expected = ak.fill_none(ak.pad_none(jets[name], 128, clip=True), 0)
        assert_allclose(inputs["particles"][..., index], expected, rtol=1e-6, atol=2e-6, err_msg=name)


def test_data_config_with_too_many_particles_is_refused(tmp_path):
    (tmp_path / "data.yaml").write_text(DATA_CONFIG.replace("60", "200"))
    with pytest.raises(UserError, match="wrapped has 200 particles, and the limit is 128"):
        build_spec(preprocess=str(tmp_path / "data.yaml"))


def test_importance_is_the_mean_loss_with_the_values_of_other_jets(synthetic_jets, monkeypatch):
    """The network reads only `jet_eta`, whose sign is the label."""
    _, rows = synthetic_jets
    eta = np.asarray(rows.eta)
    labels = (eta > 0).astype(int)

    def run_network(inputs):
        probabilities = 1 / (1 + np.exp(-3 * inputs["jet"][:, 1]))
        return np.column_stack([probabilities, 1 - probabilities, probabilities])

    monkeypatch.setattr(importance, "load_network", lambda path: run_network)
    spec = build_spec(inputs={"jet": ["jet_pt", "jet_eta"], "mask": ["part_mask"]})
    jets = ak.with_field(rows, labels, "label")
    metrics = np.concatenate([importance.compute_permuted_metrics(None, spec, jets, seed) for seed in range(30)], -1)
    actual = importance.summarise_importance(spec, metrics, np.ones(metrics.shape[-1]))
    assert list(actual) == ["jet_eta", "jet_pt"]
    assert actual["jet_pt"].loss_increase.value == 0
    pair_losses = np.logaddexp(0, -3 * np.outer(np.sign(eta), eta))
    expected_loss = pair_losses.mean() - np.diag(pair_losses).mean()
    assert actual["jet_eta"].loss_increase.value == pytest.approx(expected_loss, rel=0.1)
    assert actual["jet_eta"].accuracy_decrease.value == pytest.approx(np.mean(labels[:, None] != labels), rel=0.1)
