"""The showering and matching of Les Houches events, compared with Pythia's own reading of the whole file."""

from typing import NamedTuple

import awkward as ak
import numpy as np
import pytest
import pythia8mc as pythia8
from generator_files import (
    MLM_HEADER,
    NO_MPI_COMMANDS,
    NO_SHOWER_COMMANDS,
    build_boson_gluon_event,
    build_les_houches_file,
    format_weights,
    read_madgraph_mlm_file,
)

from higgsjet.errors import UserError
from higgsjet.simulation import les_houches
from higgsjet.simulation.conversion import scan_generator_file
from higgsjet.simulation.generator import derive_pythia_seed
from higgsjet.simulation.shower import PowhegVetoHooks

MLM_COMMANDS = [
    "JetMatching:merge = on",
    "JetMatching:scheme = 1",
    "JetMatching:setMad = off",
    "JetMatching:coneRadius = 1",
    "JetMatching:etaJetMax = 1000",
    "JetMatching:nQmatch = 4",
    "Beams:setProductionScalesFromLHEF = on",
    "Check:epTolErr = 0.01",
]
# These are as in aMC@NLO's script for Pythia 8.
MC_AT_NLO_COMMANDS = [
    "SpaceShower:pTmaxMatch = 1",
    "SpaceShower:alphaSvalue = 0.118",
    "SpaceShower:alphaEMorder = 0",
    "SpaceShower:MEcorrections = off",
    "SpaceShower:rapidityOrder = off",
    "TimeShower:alphaSvalue = 0.118",
    "TimeShower:alphaEMorder = 0",
    "TimeShower:dampenBeamRecoil = off",
    "TimeShower:globalRecoil = on",
    "TimeShower:nMaxGlobalRecoil = 1",
    "TimeShower:globalRecoilMode = 2",
    "TimeShower:nMaxGlobalBranch = 1",
    "TimeShower:limitPTmaxGlobal = on",
    "TimeShower:weightGluonToQuark = 1",
    "TimeShower:MEcorrections = off",
    "Beams:setProductionScalesFromLHEF = on",
    "Check:epTolErr = 0.001",
]


class PlainPythiaOutput(NamedTuple):
    weights: list[float]
    photon_pts: ak.Array
    cross_section: float


def build_vbf_event(weight):
    """Return the text of u d → H u d, with the scales by which MadGraph exempts both quarks from matching."""
    quark_energy = np.hypot(60, 400)
    parton_energy = quark_energy + 125 / 2
    return f"""<event>
5 1 {weight} 80 0.0078 0.1
2 -1 0 0 501 0 0 0 {parton_energy} {parton_energy} 0 0 9
1 -1 0 0 502 0 0 0 {-parton_energy} {parton_energy} 0 0 9
25 1 1 2 0 0 0 0 0 125 125 0 9
2 1 1 2 501 0 60 0 400 {quark_energy} 0 0 9
1 1 1 2 502 0 -60 0 -400 {quark_energy} 0 0 9
<scales pt_clust_3="13000.0" pt_clust_4="13000.0" pt_clust_5="13000.0"></scales>
</event>
"""


def run_plain_pythia(path, commands):
    """Return what Pythia gives when it reads the whole file itself, with the seed of the first chunk."""
    pythia = pythia8.Pythia("", False)
    matching = pythia8.CombineMatchingInput()
    seed = derive_pythia_seed(1, scan_generator_file(path, ()).checksum, 0)
    base_commands = ["Print:quiet = on", "Random:setSeed = on", f"Random:seed = {seed}", "Beams:frameType = 4"]
    for command in (*base_commands, f"Beams:LHEF = {path}", *NO_MPI_COMMANDS, *commands):
        assert pythia.readString(command)
    if pythia.settings.flag("JetMatching:merge"):
        matching.setHook(pythia)
    assert pythia.init()
    weights = []
    photon_pts = []
    while not pythia.infoPython().atEndOfFile():
        if pythia.next():
            particles = [pythia.event[index] for index in range(pythia.event.size())]
            photons = [particle for particle in particles if particle.isFinal() and particle.id() == 22]
            photon_pts.append([photon.pT() for photon in photons if abs(photon.eta()) < 5])
            weights.append(pythia.infoPython().weight())
    return PlainPythiaOutput(weights, ak.Array(photon_pts), pythia.infoPython().sigmaGen() * 1e9)


@pytest.fixture
def compare_with_plain_pythia(convert_content, tmp_path):
    """Return a function that asserts that conversion gives the photons of plain Pythia with `plain_commands`.

    It returns the converted `Events`, the `Runs` entry and plain Pythia's output.
    """

    def compare_photons(content, plain_commands):
        events, runs = convert_content(content, pythia=NO_MPI_COMMANDS)
        expected = run_plain_pythia(tmp_path / "in.lhe", plain_commands)
        actual_photon_pts = events.PFCands_pt[events.PFCands_pdgId == 22]
        assert ak.num(actual_photon_pts).tolist() == ak.num(expected.photon_pts).tolist()
        assert ak.all(ak.isclose(actual_photon_pts, expected.photon_pts, rtol=1e-5))
        return events, runs, expected

    return compare_photons


def test_header_declares_masses_decays_and_new_particles(compare_with_plain_pythia):
    header = """<slha>
BLOCK QNUMBERS 9000005 # x
 1 0
 2 1
 3 1
 4 0
BLOCK MASS
 35 130.0
 9000005 300.0
DECAY 35 4.0e-03
 1.0 2 22 22
DECAY 9000005 1.0
 1.0 2 35 35
</slha>"""
    texts = [build_boson_gluon_event(weight, pdg_id=9000005, mass=300.0) for weight in (1, 3, -1, 2)]
    events, runs, expected = compare_with_plain_pythia(build_les_houches_file(texts, header), [])
    assert events.genWeight.tolist() == pytest.approx(expected.weights)
    assert runs.crossSection == pytest.approx(expected.cross_section)
    assert ak.all(ak.sum(events.PFCands_pt[events.PFCands_pdgId == 22], axis=1) > 400)


def test_user_decays_override_those_of_the_header(convert_content):
    header = "<slha>\nBLOCK MASS\n 25 125.0\nDECAY 25 4.0e-03\n 0.99 2 22 22\n 0.01 2 13 -13\n</slha>"
    content = build_les_houches_file([build_boson_gluon_event()] * 3, header)
    events, _ = convert_content(content, pythia=[*NO_SHOWER_COMMANDS, "25:onMode = off", "25:onIfAny = 13"])
    assert ak.all(ak.sum(events.PFCands_pt[abs(events.PFCands_pdgId) == 13], axis=1) > 400)


def test_higgs_boson_decays_despite_zero_width_in_header(convert_content):
    header = "<slha>\nBLOCK MASS\n 25 125.0\nDECAY 25 0.000000e+00 # WH\nDECAY 23 2.4\n</slha>"
    content = build_les_houches_file([build_boson_gluon_event()] * 3, header)
    events, _ = convert_content(content, pythia=NO_SHOWER_COMMANDS)
    assert ak.all(events.GenPart_status[events.GenPart_pdgId == 25] != 1)


def test_matching_with_parton_scales_keeps_weights_with_their_events(compare_with_plain_pythia):
    texts = [build_vbf_event(weight) for weight in range(1, 16)] + [build_boson_gluon_event(pt=60, scale=60)]
    plain_commands = [*MLM_COMMANDS, "JetMatching:qCut = 30", "JetMatching:nJetMax = 1"]
    events, runs, expected = compare_with_plain_pythia(build_les_houches_file(texts, MLM_HEADER), plain_commands)
    assert 4 < len(events) < 16
    assert events.genWeight.tolist() == pytest.approx(expected.weights)
    assert runs.crossSection == pytest.approx(expected.cross_section)


@pytest.mark.slow
def test_madgraph_mlm_file_equals_plain_pythia(compare_with_plain_pythia, reference):
    plain_commands = [*MLM_COMMANDS, "JetMatching:qCut = 15", "JetMatching:nJetMax = 2"]
    _, runs, expected = compare_with_plain_pythia(read_madgraph_mlm_file(reference, 100), plain_commands)
    assert runs.crossSection == pytest.approx(expected.cross_section, rel=1e-4)


@pytest.mark.slow
def test_mlm_matching_removes_double_counting_silently(convert_content, reference, capfd):
    events, runs = convert_content(read_madgraph_mlm_file(reference, 500))
    # The three multiplicities sum to 3751 pb. Matched, they are about the 2065 pb of Z + 0 partons.
    assert runs.crossSection == pytest.approx(2065, rel=0.2)
    assert runs.crossSection == pytest.approx(3750.8 * len(events) / 500, rel=1e-3)
    assert capfd.readouterr().out == ""


def test_amcatnlo_file_equals_plain_pythia_and_keeps_scale_weights(compare_with_plain_pythia, reference):
    content = (reference / "generators/madgraph-2.0.0-wbj.lhe").read_bytes()
    events, runs, expected = compare_with_plain_pythia(content, MC_AT_NLO_COMMANDS)
    assert runs.crossSection == pytest.approx(expected.cross_section)
    half_scale_ratio = 52.581 / 50.109
    double_scale_ratio = 45.746 / 50.109
    assert events.LHEScaleWeight[0].tolist() == pytest.approx([half_scale_ratio, 1, double_scale_ratio] * 3, rel=1e-4)
    assert events.LHEWeight_1002[0] == pytest.approx(double_scale_ratio, rel=1e-4)


@pytest.mark.slow
def test_powheg_shower_covers_all_phase_space_and_vetoes_emissions_above_event_scale(convert_content, monkeypatch):
    decisions = []
    decide_veto = PowhegVetoHooks._decide_veto

    def record_decision(hooks, hardness):
        decisions.append(decide_veto(hooks, hardness))
        return decisions[-1]

    def measure_max_higgs_pt(*commands):
        texts = [build_boson_gluon_event(pt=20, scale=20)] * 20
        content = build_les_houches_file(texts, "<!-- file generated with POWHEG-BOX-V2 -->")
        events, _ = convert_content(content, pythia=[*NO_MPI_COMMANDS, *commands])
        return ak.max(events.GenPart_pt[events.GenPart_pdgId == 25])

    monkeypatch.setattr(PowhegVetoHooks, "_decide_veto", record_decision)
    assert measure_max_higgs_pt() < 70
    assert set(decisions) == {True, False}
    assert measure_max_higgs_pt("POWHEG:veto = 0") > 100


UNMATCHED_EVENT = build_boson_gluon_event(pt=5, scale=5, trailing_text=format_weights(a=2))


def test_skips_batch_whose_events_are_all_vetoed(convert_content, monkeypatch):
    monkeypatch.setattr(les_houches, "EVENTS_PER_BATCH", 1)
    matched_event = build_boson_gluon_event(scale=20, trailing_text=format_weights(a=3))
    content = build_les_houches_file([UNMATCHED_EVENT, matched_event], MLM_HEADER)
    events, _ = convert_content(content, pythia=NO_MPI_COMMANDS)
    assert events.LHEWeight_a.tolist() == [3]


def test_rejects_file_whose_events_are_all_vetoed(convert_content):
    with pytest.raises(UserError, match="vetoes every event"):
        convert_content(build_les_houches_file([UNMATCHED_EVENT], MLM_HEADER), pythia=NO_MPI_COMMANDS)
