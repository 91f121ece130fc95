"""NanoAOD in version 15, as Parquet, and with too many particles."""

import awkward as ak
import numpy as np
import pytest
import toy

from higgsjet import pipeline
from higgsjet.analysis.events import MAX_PARTICLES
from higgsjet.analysis.substructure.observables import MAX_CONSTITUENTS
from higgsjet.errors import UserError
from higgsjet.processors.layouts import LAYOUTS


def test_v15_charges_are_derived_from_pdg_ids():
    pdg_ids = [211, -211, 11, -11, 13, -13, 22, 130]
    branches = {f"PFCand_{field}": [[1.0] * len(pdg_ids)] for field in ("pt", "eta", "phi", "mass")}
    events = LAYOUTS["NanoAOD v15"].build_events(ak.Array(branches | {"PFCand_pdgId": [pdg_ids]}), None, False)
    assert events.particles.charge.tolist() == [[1, -1, -1, 1, -1, 1, 0, 0]]


@pytest.mark.parametrize(("is_full_event", "expected_count"), [(True, 3), (False, 1)])
def test_link_table_filters_particles_only_without_the_full_event(is_full_event, expected_count):
    branches = {f"PFCands_{field}": [[1.0] * 3] for field in ("pt", "eta", "phi", "mass")}
    branches |= {"PFCands_pdgId": [[211] * 3], "FatJetPFCands_pFCandsIdx": [[1]]}
    events = LAYOUTS["PFNano"].build_events(ak.Array(branches), None, is_full_event)
    assert ak.num(events.particles).tolist() == [expected_count]


def flatten_jet_collection(branches):
    """Return `branches` with a column `FatJet_FIELD` for each field, in place of the records."""
    columns = dict(branches)
    jets = columns.pop("FatJet")
    return columns | {f"FatJet_{field}": jets[field] for field in jets.fields}


@pytest.mark.slow
def test_nested_and_flat_parquet_give_the_results_of_root(toys, tmp_path):
    (tmp_path / "columns.py").write_text("def lead(events, jet):\n    return events.FatJet.pt[:, 0] - jet.mass\n")
    settings = {"python": str(tmp_path / "columns.py"), "cuts": {"windows": {"lead": [400, None]}}, "chunk_size": 1000}
    expected = toy.run_analysis(toy.DATA, **settings)
    root_samples = toy.make_config(toy.DATA).model_dump()["samples"]
    for form, build_columns in ("nested", dict), ("flat", flatten_jet_collection):
        for name, branches in toys.items():
            ak.to_parquet(ak.Array(build_columns(branches)), f"{name}-{form}.parquet", row_group_size=700)
        samples = {name: sample | {"files": f"{name}-{form}.parquet"} for name, sample in root_samples.items()}
        actual = toy.run_analysis(samples, form, **settings)
        assert actual.cutflow == expected.cutflow, form
        assert actual.significance["FatJet_mine"].z == pytest.approx(expected.significance["FatJet_mine"].z), form


@pytest.mark.parametrize(
    ("particle_count", "max_angle", "message"),
    [(MAX_PARTICLES + 1, 3, "an event has 50001 particles"), (MAX_CONSTITUENTS + 1, 0.1, "a jet has 2001")],
)
def test_rejects_file_with_too_many_particles(write_tree, tmp_path, particle_count, max_angle, message):
    eta, phi = np.random.default_rng(1).uniform(-max_angle, max_angle, (2, 1, particle_count))
    particles = ak.from_regular(ak.zip({"pt": 1.0, "eta": eta, "phi": phi, "mass": 0.0}))
    path = write_tree(tmp_path / "large.root", PFCands=particles)
    with pytest.raises(UserError, match=rf"large\.root: {message}"):
        pipeline.jets([path], tmp_path / "jets.parquet")
