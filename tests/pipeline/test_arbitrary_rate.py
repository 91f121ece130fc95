"""A sample whose generated rate is arbitrary gives no significance without a cross-section."""

import pytest
import toy

from higgsjet import pipeline
from higgsjet.config import load_config
from higgsjet.errors import UserError
from higgsjet.pipeline.resolve.samples import resolve_selection


def load_singlet_config(sample, **settings):
    samples = {"singlet-bb": sample, "ggh-bb": {"role": "signal"}, "qcd-bb": {"role": "background"}}
    return load_config("demo", samples=samples, taggers=["beta3"], search=None, figures=[], **settings)


@pytest.mark.parametrize("role", ["signal", "background", "minor"])
def test_simulated_singlet_without_a_cross_section_is_an_error(role):
    with pytest.raises(UserError, match="the rate of singlet-bb is arbitrary: give its cross_section"):
        load_singlet_config({"role": role})


def test_simulated_singlet_takes_a_cross_section_or_stays_unnormalised():
    config = load_singlet_config({"role": "signal", "cross_section": 0.3})
    assert resolve_selection(config).samples["singlet-bb"].cross_section == 0.3
    config = load_singlet_config({"role": "signal"}, normalised=False)
    assert not resolve_selection(config).samples["singlet-bb"].is_normalised


def test_file_with_an_arbitrary_rate_needs_a_cross_section(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    branches = toy.make_events(100, 1)
    toy.write_events("bkg.root", branches, genEventSumw=100.0, crossSection=7.0, arbitraryRate=1)
    with pytest.raises(UserError, match=r"the rate stored in .*bkg\.root is arbitrary"):
        toy.run_analysis({"sig": None} | toy.make_background_sample("bkg.root", None), until="histogram", taggers=[])
    toy.run_analysis({"sig": None} | toy.make_background_sample("bkg.root", 2), until="histogram", taggers=[])
    actual = pipeline.read_yields("out").regions["inclusive"].background.value
    assert actual == pytest.approx(2 * toy.EVENTS_PER_PB * toy.apply_default_selection(branches).mean())
