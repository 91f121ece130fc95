"""Jet corrections as CMS applies them."""

import gzip
import json
from pathlib import Path

import awkward as ak
import correctionlib
import numpy as np
import pytest
import toy
from numpy.testing import assert_allclose
from shard_rows import read_varied_rows
from toy import DATA, apply_default_selection, make_events, run_analysis, write_events

from higgsjet.errors import UserError
from higgsjet.processors.corrections.lookups import Clamp, Lookup, load_correction_file

pytestmark = pytest.mark.usefixtures("toys")


def write_correction(name, content, edges=(0, 1e4), flow="error"):
    """Write a correctionlib file with one correction in bins of the jet pT, and return its lookup."""
    variable = {"name": "JetPt", "type": "real"}
    data = {"nodetype": "binning", "input": "JetPt", "edges": [*map(float, edges)], "content": content, "flow": flow}
    correction = {"name": name, "version": 1, "inputs": [variable], "output": variable, "data": data}
    Path(f"{name}.json").write_text(json.dumps({"schema_version": 2, "corrections": [correction]}))
    return {"file": f"{name}.json", "name": name}


def select_rows(sample, samples=None, **settings):
    """Run the selection, and return the rows of `sample` that pass the nominal cuts."""
    run_analysis(samples, until="select", **settings)
    rows = read_varied_rows(toy.make_config(samples, **settings), sample)
    return rows[rows.correction > 0]


def test_matched_jets_are_scaled_and_the_others_are_smeared():
    repeat_count = 2000
    branches = make_events(3 * repeat_count, 1, pt=800, msoftdrop=125, btagHbb=1)
    # The generated jet is in turn 5% softer, over three resolutions away, and missing.
    generated_pt = np.tile([760.0, 500.0, 760.0], repeat_count)
    generated_indices = np.tile(np.int32([0, 0, -1]), repeat_count)
    branches["GenJetAK8"] = ak.with_field(branches["FatJet"][["eta", "phi"]], generated_pt, "pt")
    branches["FatJet"] = ak.with_field(branches["FatJet"], generated_indices, "genJetAK8Idx")
    write_events("bkg.root", branches)
    jets = {"energy_resolution": 0.08, "energy_resolution_factor": [1.25, 1.5, 1]}
    rows = select_rows("bkg", corrections={"jets": jets})
    nominal, up, down = (np.asarray(rows[name]).reshape(-1, 3) for name in ("pt", "pt:jer_up", "pt:jer_down"))
    assert_allclose([nominal[:, 0], up[:, 0], down[:, 0]], np.tile([[810], [820], [800]], repeat_count), rtol=1e-6)
    assert np.std(nominal[:, 1:], axis=0) == pytest.approx(800 * 0.08 * np.sqrt(1.25**2 - 1), rel=0.05)
    assert np.std(up[:, 1:], axis=0) == pytest.approx(800 * 0.08 * np.sqrt(1.5**2 - 1), rel=0.05)


def test_separate_resolution_uncertainty_equals_explicit_up_and_down_factors():
    jets = {"energy_resolution": 0.08, "energy_resolution_factor": [1.2, 1.32, 1.08]}
    expected = select_rows("bkg", corrections={"jets": jets})
    jets["energy_resolution_factor"] = write_correction("factor", [1.2])
    jets["energy_resolution_error"] = write_correction("error", [0.1])
    actual = select_rows("bkg", corrections={"jets": jets})
    for name in "pt", "pt:jer_up", "pt:jer_down":
        assert_allclose(actual[name], expected[name])
    assert not np.allclose(actual["pt:jer_up"], actual.pt)


def test_input_outside_a_jet_table_takes_the_nearest_bin(reference):
    path = str(reference / "cms/jet_jerc_Summer22_V3.json.gz")
    name = "Summer22_22Sep2023_JRV1_MC_PtResolution_AK4PFPuppi"
    correction = correctionlib.CorrectionSet.from_file(path)[name]
    columns = {"pt": np.full(2, 500.0), "eta": np.zeros(2), "density": np.array([59.0, 200.0])}
    actual = Lookup(file=path, name=name, inputs={"Rho": "density"})(columns.get, clamp=Clamp.CONSTANTS)
    assert correction.evaluate(0.0, 500.0, 200.0) == 1  # a placeholder, which would smear by 100%
    assert actual.tolist() == [correction.evaluate(0.0, 500.0, 59.0)] * 2


def test_placeholder_value_is_not_used_as_an_uncertainty():
    uncertainty = write_correction("total", [0.01, 0.03], edges=(400, 500, 600), flow=-999.0)
    rows = select_rows("bkg", corrections={"jets": {"energy_error": uncertainty}})
    assert ak.any(rows.pt > 600)
    assert_allclose(rows["pt:jes_up"], rows.pt * np.where(rows.pt < 500, 1.01, 1.03))


def test_data_is_corrected_by_run_period():
    runs = np.tile(np.uint32([10, 20, 21]), 1000)
    write_events("data.root", make_events(3000, 2, data=True) | {"run": runs})
    periods = [write_correction("b", [1.02]) | {"runs": [5, 20]}, write_correction("c", [1.05]) | {"runs": [21, 30]}]
    jets = {"energy": write_correction("mc", [1.0]), "data_energy": periods}
    rows = select_rows("data", DATA, corrections={"jets": jets})
    assert_allclose(rows.pt, rows["input/FatJet_pt"][:, 0] * np.where(rows.run <= 20, 1.02, 1.05))
    with pytest.raises(UserError, match=r"data\.root.*run 21 is in none of the periods"):
        select_rows("data", DATA, corrections={"jets": jets | {"data_energy": periods[:1]}})


def test_weight_is_looked_up_only_for_selected_events():
    branches = make_events(3000, 1, pt=np.linspace(300.5, 900, 3000))
    write_events("bkg.root", branches)
    # The table starts at the pT threshold, and raises for a jet below it.
    weights = {"trigger": write_correction("trigger", [0.5, 0.9], edges=(450, 500, 1e4))}
    for corrections in {"weights": weights}, {"weights": weights, "jets": {"mass_scale": [1, 1.01, 0.99]}}:
        rows = select_rows("bkg", corrections=corrections)
        assert len(rows) == apply_default_selection(branches).sum()
        assert_allclose(rows.correction, np.where(rows.pt < 500, 0.5, 0.9))


def test_corrupt_compressed_file_gives_an_error_that_names_it():
    gzip_header = gzip.compress(b"{}")[:10]
    Path("corrupt.json.gz").write_bytes(gzip_header + b"\xff" * 20)
    with pytest.raises(UserError, match=r"corrupt\.json\.gz is not a correctionlib file"):
        load_correction_file("corrupt.json.gz")
