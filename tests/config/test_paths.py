"""Paths in a config are relative to the config file."""

import pytest
import yaml

from higgsjet.config import load_config


def test_sample_files_are_relative_to_the_config(load_text, tmp_path):
    config = load_text("samples: {a: {role: signal, files: [a.root]}, qcd-bb: {role: background}}")
    assert config.samples["a"].files == (str(tmp_path / "a.root"),)


@pytest.mark.parametrize("name", ["inputs", "options", "files", "file", "python", "card"])
def test_name_that_equals_a_key_leaves_paths_relative_to_the_config(tmp_path, name):
    values = {
        "samples": {name: {"role": "background", "files": "a.root"}},
        "taggers": [],
        "eras": {name: {"collisions": {"certified": "good.json"}}},
        "regions": {name: {"triggers": {name: "HLT_A"}}},
        "systematics": {name: {"weight": {"file": "sf.json", "name": "sf", "inputs": {"file": ["a", "b", "c"]}}}},
    }
    path = tmp_path / "config.yaml"
    path.write_text(yaml.safe_dump(values))
    config = load_config(path)
    assert config.samples[name].files == (str(tmp_path / "a.root"),)
    assert config.eras[name].collisions.certified == str(tmp_path / "good.json")
    assert config.systematics[name].weight.file == str(tmp_path / "sf.json")
    assert config.systematics[name].weight.inputs == {"file": ("a", "b", "c")}
    assert config.regions[name].triggers == {name: ("HLT_A",)}
