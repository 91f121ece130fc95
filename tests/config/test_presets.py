"""The presets, their round trip through YAML, and the overrides of `load_config`."""

import pytest

from higgsjet.config import load_config, to_yaml
from higgsjet.config.yaml_file import list_presets
from higgsjet.report.catalogue import FIGURES


@pytest.mark.parametrize("preset", list_presets())
def test_printed_preset_loads_as_the_same_config(load_text, preset):
    expected = load_config(preset)
    assert load_text(to_yaml(expected)) == expected


def test_two_stream_preset_has_the_settings_of_the_paper():
    config = load_config("two-stream")
    assert config.events == 50_000
    assert config.training.optimizer == "adadelta"
    assert config.training.stop_on == "significance"
    assert config.training.patience == 2
    assert config.fit.mass_edges.tolist() == list(range(50, 198, 7))
    assert {"filters", "rotation", "eft", "beta3"} <= set(config.figure_names) <= set(FIGURES)


def test_taggers_override_removes_other_taggers_from_k_fold():
    assert load_config("two-stream", taggers=["two-stream", "beta3"]).k_fold == ("beta3",)


def test_none_override_disables_a_nullable_key_and_is_ignored_for_others():
    preset = load_config("search")
    assert preset.eft and preset.robustness and preset.figures
    overridden = load_config("search", eft=None, robustness=None, figures=None, events=None)
    assert (overridden.eft, overridden.robustness, overridden.figures) == (None, None, None)
    assert overridden.events == preset.events
