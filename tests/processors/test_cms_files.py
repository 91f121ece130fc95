"""Runs on CMS's NanoAOD layouts: the candidates that each gives, and the errors for what each lacks."""

import awkward as ak
import nano
import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from particle_toy import store_all_tensors
from single_sample import make_config, run_file

from higgsjet import pipeline
from higgsjet.analysis.features.tensors import FULL_EVENT_TENSORS
from higgsjet.errors import UserError
from higgsjet.models.store import read_card
from higgsjet.processors.io.metadata import check_file

LAYOUTS = ("pfnano", "unlinked", "jets-only", "jets-only-unlinked", "v15", "plain")
FULL_EVENT_LAYOUTS = ("pfnano", "unlinked")
COMPARED_COLUMNS = ("event", "pt", "mass", "msd", "n2", "tau1", "tau2")


@pytest.fixture(scope="module")
def events(higgs):
    return higgs.events[:150]


@pytest.fixture(scope="module")
def v15_branches(events):
    return nano.build_branches(events, "v15")


def test_plain_nanoaod_is_cut_on_its_stored_values(plain_branches, plain_output, plain_candidates, has_plain_candidate):
    histograms, rows = plain_output
    assert rows.event.tolist() == plain_branches["event"][has_plain_candidate].tolist()
    assert 100 < len(rows) < 350
    assert_allclose(rows.msd, ak.drop_none(plain_candidates.msoftdrop))
    expected_weight = ak.sum(plain_branches["genWeight"][has_plain_candidate])
    assert histograms["msd"].sum(flow=True).value == pytest.approx(expected_weight)


@pytest.mark.parametrize(
    ("layout", "form"),
    [*((layout, "TTree") for layout in LAYOUTS), ("pfnano", "RNTuple"), ("jets-only", "flat RNTuple")],
)
@pytest.mark.slow
def test_every_layout_gives_the_same_candidates(events, plain_output, tmp_path, monkeypatch, layout, form):
    store_all_tensors(monkeypatch)
    path = nano.write_events(tmp_path / "f.root", nano.build_branches(events, layout), form)
    actual = run_file(path, tmp_path, chunk_size=100).rows
    expected = plain_output.rows[plain_output.rows.event <= len(events)]
    for name in COMPARED_COLUMNS:
        assert_allclose(actual[name], expected[name], rtol=1e-5)
    has_full_event = layout in FULL_EVENT_LAYOUTS
    assert check_file(path).is_full_event is has_full_event
    assert {name in actual.fields for name in FULL_EVENT_TENSORS} == {has_full_event}
    assert ("jet_image" in actual.fields) is (layout != "plain")


@pytest.mark.slow
def test_truth_tag_on_a_cms_file_gives_the_generator_level_candidates(events, v15_branches, write_tree, tmp_path):
    selection = {"rho": [-20, 0], "max_stored_eta": 9}
    generator_path = write_tree(
        tmp_path / "generator.root", PFCands=events.PFCands, GenPart=events.GenPart, genWeight=events.genWeight
    )
    raw_selection = selection | {"jets": {"min_pt": 450 * (1 - nano.RAW_FACTOR)}}
    expected = run_file(generator_path, tmp_path, selection=raw_selection).rows
    actual = run_file(nano.write_events(tmp_path / "f.root", v15_branches), tmp_path, selection=selection).rows
    assert_allclose(actual.pt * (1 - nano.RAW_FACTOR), expected.pt)
    assert_allclose(actual.msd, nano.MASS_CALIBRATION * expected.msd)
    assert_allclose(ak.flatten(actual.jet_image.value), ak.flatten(expected.jet_image.value), rtol=1e-6)


@pytest.mark.parametrize(
    ("layout", "settings", "message"),
    [
        ("jets-only", {"taggers": ["two-stream"]}, "no event image for the tagger two-stream"),
        ("jets-only-unlinked", {"taggers": ["event-image"]}, "no event image for the tagger event-image"),
        ("plain", {"taggers": ["beta3"]}, "no particles, so it has no beta3 for the tagger beta3"),
        ("plain", {"taggers": ["particles"]}, "for the tagger particles"),
        ("plain", {"selection": {}}, r"set selection\.b_tag\.branch"),
        ("v15", {"selection": {"jets": {"radius": 1}}}, "radius of 0.8"),
        ("plain", {"taggers": ["FatJet_nope"]}, "no branch FatJet_nope, which the tagger"),
        ("plain", {"cuts": {"filters": ["Flag_nope"]}}, "no branch Flag_nope"),
        ("plain", {"cuts": {"triggers": ["HLT_nope"]}}, "none of the triggers"),
        ("plain", {"corrections": {"weights": {"w": {"branches": ["nope"]}}}}, "no branch nope"),
    ],
)
def test_rejects_a_file_that_lacks_an_input_before_writing_anything(events, tmp_path, layout, settings, message):
    path = nano.write_events(tmp_path / "f.root", nano.build_branches(events[:10], layout))
    samples = {"s": {"role": "signal", "files": path, "cross_section": 1}, "qcd-bb": {"role": "background"}}
    with pytest.raises(UserError, match=rf"f\.root.*{message}"):
        pipeline.run(make_config(samples=samples, **settings), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_rejects_jets_with_missing_constituents(v15_branches, tmp_path):
    particles = v15_branches["PFCand"]
    thinned_branches = v15_branches | {"PFCand": particles[ak.local_index(particles) % 2 == 0]}
    path = nano.write_events(tmp_path / "thin.root", thinned_branches)
    with pytest.raises(UserError, match=r"thin\.root.*large jets lack some of their constituents"):
        run_file(path, tmp_path)
    assert "lack some" in pipeline.inspect(path).problem
    assert len(run_file(path, tmp_path, selection={"b_tag": nano.TAG, "particles": False}).rows) > 10


def test_particles_tagger_trains_on_jet_constituents_and_scores_data_blinded(higgs, qcd, tmp_path):
    branches_by_role = {
        "signal": nano.build_branches(higgs.events[:400], "v15"),
        "background": nano.build_branches(qcd.events, "v15"),
    }
    samples = {
        role: {"role": role, "files": nano.write_events(tmp_path / f"{role}.root", branches), "cross_section": 1}
        for role, branches in branches_by_role.items()
    }
    data_path = tmp_path / "data.root"
    nano.write_events(data_path, branches_by_role["background"], without=["genWeight", "GenPart"])
    samples["data"] = {"role": "data", "files": str(data_path)}
    code_path = tmp_path / "mine.py"
    code_path.write_text("def forward(events, jet): return abs(jet.eta)")
    config = make_config(
        samples=samples,
        taggers=["particles"],
        training={"particles": {"width": 16, "batch_size": 16, "epochs": 8}},
        figures=["mass"],
        fit={"replicas": 20},
        collisions={"window": [100, 150]},
        python=str(code_path),
        cuts={"windows": {"forward": [0, 2.2]}},
    )
    result = pipeline.run(config, tmp_path / "run", workers=1).taggers["particles"]
    assert result.auc > 0.5 + 2 * result.auc_error
    model_path = tmp_path / "run/models/particles.keras"
    assert read_card(model_path).images == ("constituent_set", "jet_summary")
    assert pq.read_table(next(tmp_path.glob("run/scores/*/data/*")))["test"].null_count == 0

    scores_path = tmp_path / "scores.parquet"
    with pytest.raises(UserError, match=r"needs the column 'forward'.*--python"):
        pipeline.score(model_path, [data_path], scores_path)
    for unblind in False, True:
        pipeline.score(model_path, [data_path], scores_path, unblind=unblind, python=code_path)
        msd = pq.read_table(scores_path)["msd"].to_numpy()
        assert np.any((msd >= 100) & (msd < 150)) == unblind
