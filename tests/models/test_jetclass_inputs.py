"""An external network gets the values that a public JetClass file stores."""

from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import toy
import uproot
from numpy.testing import assert_allclose, assert_array_equal
from onnx.helper import make_node

from higgsjet import pipeline
from higgsjet.analysis.features.jetclass import PARTICLE_FEATURES, JetConstituents
from higgsjet.errors import UserError
from higgsjet.models.formulas import Formula
from higgsjet.processors.io.open_file import open_event_file
from higgsjet.processors.layouts import get_layout


def read_particles_and_branches(reference):
    """Return the particles as higgsjet reads them, and the file's branches as uproot reads them."""
    path = reference / "jetclass/jetclass2.root"
    with open_event_file(str(path)) as file, uproot.open(path) as raw_file:
        columns = file.events.read_columns(file.events.columns, 0, 100)
        stored = raw_file["tree"].arrays()
    events = get_layout(columns).build_events(ak.Array(columns), None, is_full_event=False)
    return events.particles, stored


def test_particle_features_equal_the_stored_branches(reference):
    particles, stored = read_particles_and_branches(reference)
    features = JetConstituents(particles)
    # The stored η of a jet is not that of the sum of its particles, so part_deta agrees only roughly.
    names = set(PARTICLE_FEATURES) & set(stored.fields) - {"part_deta"}
    assert len(names) == 15
    for name in names:
        assert_allclose(features[name], ak.flatten(stored[name]), rtol=1e-4, atol=1e-5, err_msg=name)
    assert np.median(abs(features["part_deta"] - ak.flatten(stored.part_deta))) < 0.03


@pytest.mark.slow
def test_network_gets_the_stored_values(reference, write_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = reference / "jetclass/jetclass2.root"
    with uproot.open(source) as file:
        stored = file["tree"].arrays(filter_name=["part_*", "jet_*"])
    expected = {name: stored[name] for name in ("jet_eta", "jet_energy", "jet_sdmass", "jet_tau1", "jet_tau4")}
    expected["part_deta"] = stored.part_deta[:, 0]
    expected["part_dphi"] = stored.part_dphi[:, 0]
    expected["part_logerel"] = np.log(stored.part_energy[:, 0] / stored.jet_energy)
    path = write_model([make_node("Identity", ["x"], ["y"])], shape=["n", 1, 1])
    labels = [str(label) for label in np.unique(stored.jet_label)]
    config = toy.make_config(
        {"sig": None, "bkg": {"role": "background", "files": str(source), "labels": labels, "cross_section": 1}},
        selection={"b_tag": None, "jets": {"min_pt": 100}, "max_n2": None},
        onnx={f"net_{name}": {"file": path, "inputs": name} for name in expected},
        histograms={name: {"column": f"net_{name}", "bins": [0, 1]} for name in expected},
        taggers=[],
    )
    pipeline.run(config, "out", workers=1, until="histogram")
    rows = toy.read_shard_rows(Path("out/tensors").rglob("*.parquet"))
    assert len(rows["event"]) > 50
    for name, values in expected.items():
        assert_allclose(rows[f"net_{name}"], np.asarray(values)[rows["event"]], rtol=1e-5, atol=1e-6, err_msg=name)


def test_four_vectors_equal_weavers_bit_for_bit(reference):
    particles, stored = read_particles_and_branches(reference)
    features = JetConstituents(particles, {"jet_pt": np.asarray(stored.jet_pt)})
    for name in ("part_px", "part_py", "part_pz", "part_energy"):
        expected = ak.flatten(stored[name] / stored.jet_pt * 500).to_numpy()
        assert_array_equal(features[f"{name}_scale"], expected)
        formula = Formula("scaled", {"scaled": f"{name} / jet_pt * 500"})
        assert_array_equal(formula.evaluate({name: features[name], **features.axis}.__getitem__), expected)


def test_formula_whose_expansion_is_exponential_is_refused():
    definitions = {f"x{index}": f"x{index + 1} + x{index + 1}" for index in range(60)}
    with pytest.raises(UserError, match=r"new_variables\.x0 has over 10000 terms"):
        Formula("x0", definitions)
