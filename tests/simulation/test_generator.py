"""The seeds and numbers of generated batches, and the files that they are written to."""

import warnings

import awkward as ak
import pytest
import uproot
from coffea.nanoevents import NanoEventsFactory, PFNanoAODSchema

from higgsjet import pipeline
from higgsjet.errors import UserError
from higgsjet.simulation.generator import Generator, GeneratorConfig, generate_batch, start_pythia


def test_rejects_invalid_pythia_command():
    with pytest.raises(UserError, match="HardQCD:al "):
        start_pythia(["HardQCD:al = on"], seed=1)


def test_batch_is_reproducible_from_seed_and_index(qcd):
    actual = generate_batch(GeneratorConfig("qcd-bb", 11), 0, 10)
    assert actual.events.tolist() == qcd.events[:10].tolist()


@pytest.mark.usefixtures("unit_cross_section")
@pytest.mark.parametrize(("seed", "batch_index"), [(12, 0), (11, 1)])
def test_other_seed_or_index_gives_other_events_and_numbers(qcd, seed, batch_index):
    events = generate_batch(GeneratorConfig("qcd-bb", seed), batch_index, 10).events
    assert set(events.Generator_binvar.tolist()).isdisjoint(qcd.events.Generator_binvar[:10].tolist())
    assert set(events.event.tolist()).isdisjoint(qcd.events.event.tolist())


@pytest.mark.slow
@pytest.mark.usefixtures("unit_cross_section")
def test_streams_have_independent_events_and_distinct_run_numbers(higgs):
    first_config = GeneratorConfig("ggh-bb", 11, stream="2017")
    second_config = GeneratorConfig("ggh-bb", 11, stream="2018")
    assert first_config.identity != second_config.identity
    first_events = Generator(first_config, 0).generate_events(5)
    second_events = generate_batch(second_config, 0, 5).events
    pt_hats = {*first_events.Generator_binvar, *second_events.Generator_binvar, *higgs.events.Generator_binvar[:5]}
    assert len(pt_hats) == 15
    assert set(higgs.events.run.tolist()) == {1}
    assert len({1, first_config.run, *second_events.run.tolist()}) == 3


@pytest.mark.slow
def test_workers_write_the_same_events_as_one_process(higgs, tmp_path):
    pipeline.simulate("ggh-bb", 1010, tmp_path / "out.root", seed=11, workers=2)
    with uproot.open(tmp_path / "out.root") as file:
        events = file["Events"].arrays()
        runs = file["Runs"].arrays()[0]
    second_batch = generate_batch(GeneratorConfig("ggh-bb", 11), 1, 10)
    assert ak.array_equal(events.PFCands_pt, ak.concatenate([higgs.events.PFCands.pt, second_batch.events.PFCands.pt]))
    assert len(set(events.event.tolist())) == runs.genEventCount == 1010
    assert runs.genEventSumw == pytest.approx(ak.sum(events.genWeight), rel=1e-5)
    assert runs.crossSection == pytest.approx(runs.genEventSumw / (higgs.trials + second_batch.trials))


def test_file_opens_with_coffeas_pfnano_schema(higgs_file):
    with uproot.open(higgs_file) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # coffea warns of the collections that a minimal file does not have
        assert file["Events"].classname == file["Runs"].classname == "TTree"
        events = NanoEventsFactory.from_root(file, treepath="Events", schemaclass=PFNanoAODSchema).events()
        assert ak.all(ak.sum(events.GenPart.pdgId == 25, axis=1) == 1)
        assert ak.max(abs(events.PFCands.eta)) <= 5
        assert not ak.any(abs(events.PFCands.pdgId) == 14)
        assert ak.all(events.PFCands.charge[events.PFCands.pdgId == -211] == -1)
