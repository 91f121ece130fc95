"""The settings that a stored sample's key depends on."""

import json

import pytest

from higgsjet.analysis.jets.btag import BTagSettings
from higgsjet.analysis.jets.clustering import JetSettings
from higgsjet.analysis.selections.double_b import DoubleBPreselection
from higgsjet.simulation.generator import GeneratorConfig
from higgsjet.simulation.samples import SAMPLES
from higgsjet.simulation.settings import SimulationSettings

INCLUSIVE_SAMPLES = {"vbf-bb", "vh-bb", "tth-bb"}


def has_new_identity(sample_name, **changes):
    """Return whether `changes` to the default `GeneratorConfig` change the sample's identity."""
    return GeneratorConfig(sample_name, 1, **changes).identity != GeneratorConfig(sample_name, 1).identity


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"top_mass": 200}, {"ggh-bb"}),
        ({"ggh_higher_orders": 2}, {"ggh-bb"}),
        ({"higgs_to_bb": 1}, {"ggh-bb", *INCLUSIVE_SAMPLES}),
        ({"singlet_masses": [50, 100]}, {"singlet-bb"}),
        ({"min_pt_hat_fraction": 1}, set(SAMPLES) - INCLUSIVE_SAMPLES),
        ({"shortcuts": {"bb_enhancement": 2}}, {"qcd-bb", "z-bb"}),
        ({"shortcuts": {"veto_scale": 2}}, {"qcd-bb", "z-bb", "z-jets"}),
        ({"shortcuts": {"window": {"soft_pt": 5}}}, {"z-bb", "z-jets"}),
        ({"shortcuts": {"inclusive": {"steepness": 2}}}, INCLUSIVE_SAMPLES),
        ({"tracker": {"efficiency": 1}}, set(SAMPLES)),
        ({"energy": 14000}, set(SAMPLES)),
        ({"nanoaod": True}, set(SAMPLES)),
        ({"pythia": ["Tune:pp = 21"]}, set(SAMPLES)),
        ({"shortcuts": {"modified_survival": 0.5}}, set()),
    ],
)
def test_setting_invalidates_only_the_samples_that_use_it(changes, expected):
    settings = SimulationSettings(**changes)
    assert {name for name in SAMPLES if has_new_identity(name, settings=settings)} == expected


def test_every_setting_is_in_some_samples_identity():
    settings = SimulationSettings(nanoaod=True, vertices=True, pythia=["Tune:pp = 21"])
    used_settings = set()
    used_shortcuts = set()
    for name in SAMPLES:
        identity = json.loads(json.dumps(GeneratorConfig(name, 1, settings).identity))
        used_settings.update(identity["settings"])
        used_shortcuts.update(identity["shortcuts"])
    defaults = SimulationSettings().model_dump()
    assert used_shortcuts == set(defaults["shortcuts"])
    assert used_settings == set(defaults) - {"shortcuts"}


@pytest.mark.parametrize(("sample_name", "depends_on_b_tag"), [("ggh-bb", False), ("qcd", False), ("qcd-bb", True)])
def test_identity_has_only_the_cuts_of_the_samples_filter(sample_name, depends_on_b_tag):
    def is_in_identity(**cuts):
        return has_new_identity(sample_name, preselection=DoubleBPreselection(**cuts))

    assert is_in_identity(jets=JetSettings(min_pt=500))
    assert is_in_identity(b_tag=BTagSettings(subjet_radius=0.1)) == depends_on_b_tag
    assert not is_in_identity(max_stored_eta=2)
