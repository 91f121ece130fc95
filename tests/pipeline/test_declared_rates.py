"""Which envelopes count as a process's declared cross-section uncertainty. No test expects an error."""

import pytest

from higgsjet.config import Config
from higgsjet.pipeline.resolve.systematics import list_rate_envelopes
from higgsjet.settings import validate_settings

ENVELOPE = {"envelope": "LHEScaleWeight[0:9]"}


@pytest.mark.parametrize(
    ("systematic", "expected_processes"),
    [
        (ENVELOPE | {"processes": "higgs"}, {"higgs"}),
        (ENVELOPE | {"processes": "higgs", "preserve_rate": True}, set()),
        (ENVELOPE, set()),
        ({"jet_energy": 0.02, "processes": "higgs"}, set()),
    ],
)
def test_an_envelope_counts_if_it_names_the_process_and_varies_its_rate(tmp_path, systematic, expected_processes):
    samples = {}
    for name, role in ("higgs", "signal"), ("qcd", "background"):
        path = tmp_path / f"{name}.root"
        path.touch()
        samples[name] = {"role": role, "files": str(path), "cross_section": 1}
    config = validate_settings(Config, {"samples": samples, "systematics": {"theory": systematic}}, "test")
    assert {process for _, process in list_rate_envelopes(config)} == expected_processes
