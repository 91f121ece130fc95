"""The conversion of HepMC files, compared with what pyhepmc wrote or reads."""

import gzip
import re

import awkward as ak
import numpy as np
import pyhepmc
import pytest
from generator_files import add_decay_chain, build_higgs_hepmc_file, serialise_hepmc

from higgsjet.errors import UserError
from higgsjet.simulation.hepmc import read_hepmc_record
from higgsjet.simulation.variations import EFT_BRANCHES

HEPMC_FORMATS = ["hepmc2", "hepmc3"]
REAL_FILE = "generators/sk_example_HS.hepmc.zst"


@pytest.fixture
def mev_content():
    """Return three events in MeV: a b quark that radiates and becomes a B⁰, which gives a pion and a neutrino."""
    events = []
    for event_number, weight in enumerate([2.0, -1.0, 3.0]):
        event = pyhepmc.GenEvent(pyhepmc.Units.MEV, pyhepmc.Units.MM)
        event.run_info = pyhepmc.GenRunInfo()
        event.run_info.weight_names = ["nominal"]
        event.event_number = event_number
        event.weights = [weight]
        rows = [(2212, 4, 0), (5, 23, 90), (5, 71, 80), (511, 2, 70), (-211, 1, 50), (14, 1, 20)]
        particles = [
            pyhepmc.GenParticle((1e3 * pt_gev, 0, 1e3, 1e3 * pt_gev + 10), pdg_id, status)
            for pdg_id, status, pt_gev in rows
        ]
        add_decay_chain(event, particles[:4], particles[4:], positions=[(0, 0, 0, 0)] * 4)
        event.cross_section = pyhepmc.GenCrossSection()
        event.cross_section.set_cross_section(10.0 + event_number, 0.5)
        events.append(event)
    return serialise_hepmc(events)


def test_converts_mev_and_keeps_negative_weight(convert_content, mev_content):
    events, runs = convert_content(gzip.compress(mev_content), "in.hepmc.gz")
    assert events.genWeight.tolist() == [2, -1, 3]
    assert runs.crossSection == 12
    assert runs.genEventSumw == 4
    assert events.PFCands_pt[0].tolist() == [50]
    assert events.PFCands_charge[0].tolist() == [-1]
    assert events.GenPart_pdgId[0].tolist() == [5, 511]
    assert events.GenPart_pt[0].tolist() == [80, 70]


@pytest.mark.parametrize("missing_line_count", [1, 2, 5])
@pytest.mark.parametrize("ends_within_line", [False, True])
def test_rejects_truncated_file(convert_content, mev_content, missing_line_count, ends_within_line):
    *event_lines, _closing_line = mev_content.rstrip().splitlines(keepends=True)
    content = b"".join(event_lines[:-missing_line_count])
    if ends_within_line:
        content = content[:-3]
    with pytest.raises(UserError, match="last good event is number 2"):
        convert_content(content, "in.hepmc")


@pytest.mark.parametrize("hepmc_format", HEPMC_FORMATS)
def test_reads_named_weights_and_vertices(convert_content, hepmc_format):
    weights = {"mixed": 9.0, "Weight": 2.0, "gluon": 4.0, "NTrials": 7.0}
    content = build_higgs_hepmc_file(hepmc_format, weights).replace(b"mixed", b"kt and kg")
    eft_points = {"kt and kg": (1, 1), "gluon": (0, 1), "Weight": (1, 0)}
    events, runs = convert_content(content, "in.hepmc", eft=eft_points)
    branches = ("genWeight", "LHEWeight_kt_and_kg", "LHEWeight_gluon", *EFT_BRANCHES)
    assert [events[branch][1] for branch in branches] == pytest.approx([2, 4.5, 2, 3, 4, 400])
    assert len(events) == 2
    assert runs.crossSection == 4
    assert "LHEWeight_NTrials" not in events.fields
    assert events.GenPart_pt[0].tolist() == [450, 300]
    is_track = events.PFCands_d0Err > 0
    assert ak.mean(events.PFCands_d0[is_track]) == pytest.approx(0.2, abs=0.01)
    assert ak.mean(events.PFCands_dz[is_track]) == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("hepmc_format", HEPMC_FORMATS)
def test_file_without_positions_has_no_impact_parameters(convert_content, hepmc_format):
    events, _ = convert_content(build_higgs_hepmc_file(hepmc_format, {"only": 1.0}, has_positions=False), "in.hepmc")
    assert "PFCands_d0" not in events.fields


@pytest.mark.parametrize("hepmc_format", HEPMC_FORMATS)
def test_rejects_ambiguous_weights_and_missing_particle(convert_content, hepmc_format):
    content = build_higgs_hepmc_file(hepmc_format, {"Weight": 2.0, "up": 3.0})
    for invalid_content, message in [
        (content.replace(b"Weight", b"down"), "none is named as the nominal"),
        (re.sub(rb'\\\|up| "up"', b"", content), "2 weights for 1 names"),
        (content[: content.rindex(b"\nP ") + 1], "last good event is number 1"),
    ]:
        with pytest.raises(UserError, match=message):
            convert_content(invalid_content, "in.hepmc")


def test_real_file_keeps_its_events_and_cross_section(convert_content, reference):
    events, runs = convert_content((reference / REAL_FILE).read_bytes(), "in.hepmc.zst")
    assert len(events) == 25
    assert runs.crossSection == pytest.approx(12943.3381)
    assert ak.all(ak.sum(events.GenPart_pdgId == 23, axis=1) == 1)


def test_vertices_of_real_file_equal_those_of_pyhepmc(reference):
    with pyhepmc.open(reference / REAL_FILE) as file:
        event = file.read()
    final_particles = [particle for particle in event.particles if particle.status == 1]
    expected = np.array([tuple(particle.production_vertex.position)[:3] for particle in final_particles])
    record = read_hepmc_record(event)
    assert np.allclose(record.vertex[:, record.status == 1], expected.T)
    assert np.abs(expected).max() > 1
