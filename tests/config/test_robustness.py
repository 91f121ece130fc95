"""The configs that are derived for the entries of `robustness.others`."""

import json

CORRECTION = {
    "name": "jet_id",
    "version": 1,
    "inputs": [{"name": "eta", "type": "real"}],
    "output": {"name": "passes", "type": "real"},
    "data": 1.0,
}
CONFIG_TEXT = """
corrections:
  lookups: {jet_id: {file: jet_id.json, name: jet_id}}
  weights: {pileup: {branches: [puWeight]}}
objects:
  jets: {from: Jet, cut: "jet_id(eta) > 0"}
robustness:
  others:
    Herwig:
      samples: {higgs: {role: signal, files: higgs.root}, qcd: {role: background, files: qcd.root}}
"""


def test_alternative_samples_inherit_the_lookups_but_no_other_correction(load_text, tmp_path):
    (tmp_path / "jet_id.json").write_text(json.dumps({"schema_version": 2, "corrections": [CORRECTION]}))
    config = load_text(CONFIG_TEXT)
    corrections = config.build_robustness_config("Herwig").corrections
    assert corrections.lookups == config.corrections.lookups
    assert not corrections.weights
