"""The conversion of another generator's file, from its bytes to the stored events."""

import gzip
import lzma

import awkward as ak
import pytest
from generator_files import (
    MLM_HEADER,
    NO_MPI_COMMANDS,
    build_boson_gluon_event,
    build_higgs_hepmc_file,
    build_les_houches_file,
    build_z_jet_file,
    format_weights,
)

from higgsjet import pipeline
from higgsjet.config import load_config
from higgsjet.errors import UserError
from higgsjet.files import EVENT_FILE_SUFFIXES
from higgsjet.simulation import les_houches
from higgsjet.simulation.conversion import is_generator_file
from higgsjet.simulation.external import CONVERSION_VERSION

Z_TO_MUONS_COMMANDS = ["23:onMode = off", "23:onIfAny = 13"]

PINNED_VERSION = 1
# The number of branches, the cross-section, and the sums of |PFCands_pt|, |PFCands_d0| and |GenPart_pt|.
PINNED_SUMMARIES = {
    "plain": [25, 2, 3527.1655, 1341.5151, 3731.5618],
    "mlm": [25, 2, 3086.4207, 994.8961, 3401.0352],
    "nlo": [25, 2, 3598.6904, 1289.2778, 3489.5532],
    "powheg": [25, 2, 3700.3677, 1369.8185, 3629.9832],
    "hepmc": [25, 4, 490, 5.5919194, 1500],
}
HEADERS = {"plain": "", "mlm": MLM_HEADER, "nlo": "PYTHIA8 = parton_shower", "powheg": "POWHEG"}


@pytest.mark.parametrize("kind", PINNED_SUMMARIES)
def test_output_equals_that_pinned_for_conversion_version(convert_content, kind):
    """If this fails, stored conversions are out of date: increase `CONVERSION_VERSION` and pin the new numbers."""
    if kind == "hepmc":
        events, runs = convert_content(build_higgs_hepmc_file("hepmc3", {"Weight": 2.0, "a": 3.0}), "in.hepmc")
    else:
        texts = [build_boson_gluon_event(weight, scale=40, trailing_text=format_weights(a=3)) for weight in (1, 2, 3)]
        events, runs = convert_content(build_les_houches_file(texts, HEADERS[kind]))
    sums = [ak.sum(abs(events[branch])) for branch in ("PFCands_pt", "PFCands_d0", "GenPart_pt")]
    assert [len(events.fields), runs.crossSection, *sums] == pytest.approx(PINNED_SUMMARIES[kind], rel=1e-5)
    assert CONVERSION_VERSION == PINNED_VERSION


@pytest.mark.slow
def test_events_depend_on_seed_but_not_on_compression_or_line_endings(convert_content):
    def convert_to_list(content, file_name, **options):
        events, _ = convert_content(content, file_name, pythia=NO_MPI_COMMANDS, **options)
        return events.tolist()

    content = build_z_jet_file([1, 1])
    expected = convert_to_list(content, "in.lhe")
    assert convert_to_list(gzip.compress(content), "in.lhe.gz") == expected
    assert convert_to_list(lzma.compress(content.replace(b"\n", b"\r\n")), "in.lhe.xz") == expected
    assert convert_to_list(content, "in.lhe", seed=2) != expected


def test_batches_have_distinct_seeds_and_event_numbers(convert_content, monkeypatch):
    monkeypatch.setattr(les_houches, "EVENTS_PER_BATCH", 2)
    events, _ = convert_content(build_z_jet_file([1] * 5), pythia=NO_MPI_COMMANDS)
    assert len(set(events.event.tolist())) == 5
    assert len(set(events.PFCands_pt[:, 0].tolist())) == 5


@pytest.mark.parametrize("name", ["events.lhe", "events.hepmc3"])
def test_event_file_named_after_a_generator_file_is_not_converted(name):
    assert is_generator_file(name)
    assert is_generator_file(f"{name}.gz")
    for suffix in EVENT_FILE_SUFFIXES:
        assert not is_generator_file(name + suffix)


def test_pythia_commands_are_applied(convert_content):
    events, _ = convert_content(build_z_jet_file([1] * 4), pythia=[*NO_MPI_COMMANDS, *Z_TO_MUONS_COMMANDS])
    assert ak.all(ak.sum(abs(events.PFCands_pdgId) == 13, axis=1) >= 2)


def test_rejects_invalid_pythia_command(convert_content):
    with pytest.raises(UserError, match="23:onMood"):
        convert_content(build_z_jet_file([1]), pythia=["23:onMood = off"])


ONE_EVENT_FILE = build_z_jet_file([1])
THREE_EVENT_FILE = build_z_jet_file([1] * 3)


@pytest.mark.parametrize(
    ("content", "file_name", "message"),
    [
        (THREE_EVENT_FILE[:-100], "in.lhe", "last good event is number 2"),
        (THREE_EVENT_FILE.removesuffix(b"</LesHouchesEvents>\n"), "in.lhe", "last good event is number 3"),
        (build_z_jet_file([1, "nan", 1]), "in.lhe", "last good event is number 1"),
        (build_z_jet_file([1, "x", 1]), "in.lhe", "last good event is number 1"),
        (gzip.compress(build_z_jet_file(range(1, 3000)))[:-2000], "in.lhe.gz", r"last good event is number \d+"),
        (build_z_jet_file([]), "in.lhe", "no complete event"),
        (build_z_jet_file([1], header="3 = ickkw ! FxFx"), "in.lhe", "only MLM"),
        (build_z_jet_file([1], header="0 = ickkw\n 30d0 = ptlund"), "in.lhe", "CKKW-L"),
        (build_z_jet_file([1], header="30 = ktdurham"), "in.lhe", "CKKW-L"),
        (build_z_jet_file([1], header="HERWIG6 = parton_shower"), "in.lhe", "matched to HERWIG6"),
        (build_z_jet_file([1], header="yes = ickkw"), "in.lhe", "must be a number"),
        (ONE_EVENT_FILE.replace(b"<event>", b"<eventgroup>\n<event>"), "in.lhe", "counter-events"),
        (ONE_EVENT_FILE.replace(b" 21 1 1 2 501", b" 21 1 1 2 777"), "in.lhe", "colours"),
        (ONE_EVENT_FILE.replace(b" 23 1 1 2", b" 7654321 1 1 2"), "in.lhe", "new particle"),
        (ONE_EVENT_FILE + ONE_EVENT_FILE, "in.lhe", "last good event is number 1"),
        (build_z_jet_file([1], header="1 = ickkw"), "in.lhe", "no xqcut"),
        (b"", "in.lhe", "neither"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rejects_invalid_file_and_keeps_previous_output(
    convert_content, small_file, tmp_path, content, file_name, message
):
    output_path = small_file.rename(tmp_path / "out.root")
    previous_output = output_path.read_bytes()
    with pytest.raises(UserError, match=f"{file_name}.*{message}"):
        convert_content(content, file_name)
    assert output_path.read_bytes() == previous_output


@pytest.mark.slow
def test_les_houches_file_is_a_normalised_sample_of_a_run(tmp_path):
    path = tmp_path / "z.lhe.gz"
    path.write_bytes(gzip.compress(build_z_jet_file([1, 1, -1] * 50)))
    samples = {
        "zh-gg": {"role": "signal", "share": 1e-5},
        "converted": {"role": "background", "files": [str(path)] * 2, "pythia": Z_TO_MUONS_COMMANDS},
    }
    config = load_config("lund-bp3", samples=samples, taggers=[], luminosity=1)
    first_step = pipeline.run(config, tmp_path / "run", until="fit").cutflow["converted"][0]
    assert first_step.events == 150
    assert first_step.expected == pytest.approx(5000)
