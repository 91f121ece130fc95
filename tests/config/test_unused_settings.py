"""A setting without effect is an error, unless it has its default or an override made it irrelevant."""

import pytest
import yaml

from higgsjet.config import load_config, to_yaml
from higgsjet.config.yaml_file import list_presets
from higgsjet.errors import UserError

FILE_SAMPLES = {"h": {"role": "signal", "files": "h.root"}, "qcd": {"role": "background", "files": "qcd.root"}}


@pytest.fixture
def write_config(tmp_path):
    """Return a function that writes its keyword arguments to config.yaml, and returns the path."""

    def write_values(**values):
        path = tmp_path / "config.yaml"
        path.write_text(yaml.safe_dump(values))
        return path

    return write_values


@pytest.mark.parametrize(
    ("values", "setting"),
    [
        ({"samples": FILE_SAMPLES, "events": 100}, "events: 100"),
        ({"samples": FILE_SAMPLES | {"singlet-bb": {"role": "training"}}, "events": 100}, "events: 100"),
        ({"samples": FILE_SAMPLES | {"h": FILE_SAMPLES["h"] | {"share": 0.5}}}, "samples.h.share: 0.5"),
        (
            {"samples": FILE_SAMPLES | {"h": FILE_SAMPLES["h"] | {"k_factor": 2}}, "normalised": False},
            "samples.h.k_factor: 2.0",
        ),
        ({"eras": {"a": {"luminosity": 10}}, "luminosity": 300}, "luminosity: 300.0"),
        ({"regions": {"a": {}, "b": {"role": "validation", "pt_edges": [450, 600]}}}, "regions.b.pt_edges"),
        ({"decorrelated": {"d": {"coefficients": [[0.2]], "efficiency": 0.5}}}, "decorrelated.d.efficiency: 0.5"),
        ({"training": {"optimizer": "adam", "weight_decay": 0.3}}, "training.weight_decay: 0.3"),
        ({"taggers": ["particles"], "training": {"max_epochs": 2}}, "training.max_epochs: 2"),
        ({"systematics": {"s": {"rate": 1.1, "combine": "hessian"}}}, "combine: hessian"),
        ({"systematics": {"s": {"rate": 1.1, "preserve_rate": True}}}, "preserve_rate: True"),
    ],
)
def test_setting_without_effect_is_an_error(write_config, values, setting):
    with pytest.raises(UserError, match=f"{setting}.* has no effect"):
        load_config(write_config(**values))


@pytest.mark.parametrize("event_count", [100, 4000])
def test_events_override_on_files_is_an_error(write_config, event_count):
    with pytest.raises(UserError, match=f"events: {event_count} has no effect"):
        load_config(write_config(samples=FILE_SAMPLES), events=event_count)


def test_events_is_accepted_with_one_simulated_sample(write_config):
    samples = {"ggh-bb": {"role": "signal"}, "qcd": FILE_SAMPLES["qcd"]}
    assert load_config(write_config(samples=samples, events=100)).events == 100


def test_override_drops_the_preset_settings_that_it_makes_irrelevant(tmp_path):
    config = load_config("demo", samples=FILE_SAMPLES, taggers=["particles"])
    assert config.is_default("events")
    assert config.training.is_default("max_epochs")
    assert config.search == load_config("demo").search
    path = tmp_path / "printed.yaml"
    path.write_text(to_yaml(config), encoding="utf-8")
    assert load_config(path) == config


@pytest.mark.parametrize("preset", [name for name in list_presets() if not name.startswith("cms")])
def test_every_preset_accepts_files(preset):
    config = load_config(preset, samples=FILE_SAMPLES, taggers=["beta3"], figures=[], search=None, robustness=None)
    assert list(config.samples) == list(FILE_SAMPLES)
