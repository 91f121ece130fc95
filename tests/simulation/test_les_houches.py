"""The weights, cross-section and jet multiplicities of a Les Houches file."""

import awkward as ak
import numpy as np
import pytest
from generator_files import (
    MLM_HEADER,
    NO_MPI_COMMANDS,
    NO_SHOWER_COMMANDS,
    build_boson_gluon_event,
    build_les_houches_file,
    build_z_jet_file,
    format_weights,
)

from higgsjet.errors import UserError
from higgsjet.simulation.conversion import scan_generator_file

WEIGHTS = [2, -1, 0.5, 2]
STATED_CROSS_SECTION = (5, 0.1)
MEAN_WEIGHT = (3.5 / 4, np.std(WEIGHTS) / 2)


def scan_content(directory, content, pythia_commands=()):
    path = directory / "in.lhe"
    path.write_bytes(content)
    return scan_generator_file(path, pythia_commands)


def add_gluons(event_text, gluon_count):
    """Return the event with more outgoing gluons. It can be scanned but not showered: momentum is not conserved."""
    event_text = event_text.replace("\n4 ", f"\n{4 + gluon_count} ", 1)
    return event_text.replace("\n25 1 ", "\n21 1 1 2 504 505 50 0 0 50 0 0 9" * gluon_count + "\n25 1 ")


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [(-4, MEAN_WEIGHT), (-3, STATED_CROSS_SECTION), (-2, STATED_CROSS_SECTION), (-1, MEAN_WEIGHT)],
)
def test_every_event_keeps_its_weight_and_sign(convert_content, strategy, expected):
    events, runs = convert_content(build_z_jet_file(WEIGHTS, strategy), pythia=NO_MPI_COMMANDS)
    assert events.genWeight.tolist() == WEIGHTS
    assert (runs.crossSection, runs.crossSectionError) == pytest.approx(expected)
    assert runs.genEventSumw == 3.5
    assert ak.all(ak.sum(events.PFCands_pt, axis=1) > 300)


def test_unstated_cross_section_equals_mean_weight(convert_content):
    _, runs = convert_content(build_z_jet_file([2, -1, 5], cross_section=-1), pythia=NO_MPI_COMMANDS)
    assert runs.crossSection == pytest.approx(2)


@pytest.mark.parametrize(
    ("options", "weights", "attributes", "expected"),
    [
        ({"strategy": 4}, [1, 2, 6], "", 3),
        ({"strategy": 1}, [1, 2, 6], "", 3),
        ({"strategy": 3}, [1, 1, 1], "", 2),
        ({"header": "sum = event_norm"}, [0.1, 0.1], "", 2),  # a subset of the events whose weights add up to it
        ({"header": "unity = event_norm"}, [1, 1, 1], "", 2),
        ({}, [0.5] * 4, "", 2),
        ({"strategy": 3, "processes": ["1 1 1 1"]}, [600, 300], " trials='3'", 150),
        ({"strategy": 3, "processes": ["1 1 1 1"]}, [600, 300], "", 450),
    ],
)
def test_cross_section_follows_each_generators_convention(tmp_path, options, weights, attributes, expected):
    texts = [build_boson_gluon_event(weight, attributes=attributes) for weight in weights]
    metadata = scan_content(tmp_path, build_les_houches_file(texts, **options))
    assert metadata.cross_section == pytest.approx(expected)


def test_strategy_2_gives_processes_the_shares_of_the_init_element(convert_content):
    texts = [build_boson_gluon_event(process_id=process_id) for process_id in (1, 1, 1, 2)]
    content = build_les_houches_file(texts, strategy=2, processes=["1 0 1 1", "3 0 1 2"])
    events, runs = convert_content(content, pythia=NO_SHOWER_COMMANDS)
    actual = events.genWeight * runs.crossSection / runs.genEventSumw
    assert actual.tolist() == pytest.approx([1 / 3, 1 / 3, 1 / 3, 3])


def test_rejects_event_with_other_weights_than_the_first(convert_content):
    texts = [build_boson_gluon_event(trailing_text=weights) for weights in (format_weights(a=1), format_weights(b=1))]
    with pytest.raises(UserError, match="event 2 has other weights"):
        convert_content(build_les_houches_file(texts))


@pytest.mark.parametrize(
    ("file_name", "event_count", "negative_weight_count", "cross_section"),
    [("madgraph-2.0.0-wbj.lhe", 59, 0, 50.109), ("powheg-box-v2-Zj.lhe", 100, 1, 0.98 * 141.997)],
)
def test_real_file_keeps_its_events_and_cross_section(
    convert_content, reference, file_name, event_count, negative_weight_count, cross_section
):
    events, runs = convert_content((reference / "generators" / file_name).read_bytes())
    assert len(events) == event_count
    assert ak.sum(events.genWeight < 0) == negative_weight_count
    assert runs.crossSection == pytest.approx(cross_section, rel=1e-4)


@pytest.mark.parametrize(
    ("header", "extra_jet_count"), [("", 1), ("<MGRunCard>\n0 = ickkw\n</MGRunCard>", 1), ("POWHEG", 2)]
)
def test_rejects_several_jet_multiplicities_without_merging(tmp_path, header, extra_jet_count):
    texts = [build_boson_gluon_event(), add_gluons(build_boson_gluon_event(), extra_jet_count)]
    with pytest.raises(UserError, match=f"multiplicities from 1 to {1 + extra_jet_count} and no merging"):
        scan_content(tmp_path, build_les_houches_file(texts, header))


@pytest.mark.parametrize(
    ("header", "pythia_commands", "pdg_id"),
    [(MLM_HEADER, (), 25), ("POWHEG", (), 25), ("", ["JetMatching:merge = on"], 25), ("", (), 23)],
    ids=["mlm", "nlo", "user's matching", "another process"],
)
def test_accepts_jet_multiplicities_that_do_not_overlap(tmp_path, header, pythia_commands, pdg_id):
    texts = [build_boson_gluon_event(pdg_id=pdg_id), add_gluons(build_boson_gluon_event(), 1)]
    assert scan_content(tmp_path, build_les_houches_file(texts, header), pythia_commands).cross_section == 2
