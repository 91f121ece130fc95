"""The transformer tagger in a run, with the config that its page shows."""

from pathlib import Path

import nano
import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml
from manual import ROOT, list_code_blocks
from numpy.testing import assert_allclose
from weaver_checkpoint import build_state_dict, write_checkpoint

from higgsjet import pipeline
from higgsjet.config import load_config
from higgsjet.errors import UserError
from higgsjet.models.store import read_card

EVENT_COUNT = 200


def read_rows(pattern, columns=None):
    return pq.read_table(sorted(Path().glob(pattern)), columns=columns).to_pandas()


def write_config(**changes):
    """Write the page's example for the samples' files, with small sizes. `changes` replace top-level keys."""
    settings = yaml.safe_load(list_code_blocks(ROOT / "docs/transformer.md", "yaml")[0])
    for name, sample in settings["samples"].items():
        sample |= {"files": f"{name}.root", "cross_section": 1}
    settings["samples"]["data"] = {"role": "data", "files": "data.root"}
    settings["training"]["transformer"] |= {"pretrained": "model.pt", "particles": 8, "width": 8, "epochs": 1}
    settings |= {"selection": {"b_tag": nano.TAG}, "figures": [], "collisions": {"unblind": True}}
    Path("config.yaml").write_text(yaml.safe_dump(settings | changes))
    return "config.yaml"


@pytest.fixture
def sample_files(higgs, qcd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, batch in {"ggh-bb": higgs, "singlet-bb": higgs, "qcd-bb": qcd}.items():
        branches = nano.build_branches(batch.events[:EVENT_COUNT], "jets-only") | {"genWeight": np.ones(EVENT_COUNT)}
        nano.write_events(f"{name}.root", branches)
    nano.write_events("data.root", branches, without=["genWeight", "GenPart"])
    write_checkpoint("model.pt", build_state_dict())


@pytest.mark.slow
@pytest.mark.usefixtures("sample_files")
def test_frozen_run_scores_its_embeddings_as_the_whole_model_scores_jets(capsys):
    pipeline.run(write_config(), "run", workers=1, until="score")
    assert "train transformer: on the CPU, with tensorflow, in " in capsys.readouterr().err
    card = read_card(Path("run/models/transformer.keras"))
    assert card.images == ("raw_constituents", "jet_axis", "blind_summary", "track_summary")
    assert card.history.parameters < 1000  # the backbone alone has twice as many
    embedded_samples = {path.parent.name for path in Path("run/scores").glob("embedding-*/*/*.parquet")}
    assert embedded_samples == {"ggh-bb", "qcd-bb", "singlet-bb"}

    # The data are the background's events. They are scored by the whole model, and the background by the head.
    simulated, data = (read_rows(f"run/scores/transformer-*/{name}/*") for name in ("qcd-bb", "data"))
    is_test = simulated.test.notna()
    assert is_test.sum() > 10 and simulated.test.std() > 0.01
    assert_allclose(data[is_test][["test", "regressed_mass"]], simulated[is_test][["test", "regressed_mass"]], 1e-5)
    pipeline.score("run/models/transformer.keras", ["data.root"], "scores.parquet", workers=1, unblind=True)
    assert_allclose(read_rows("scores.parquet").score, data.test, 1e-5)


@pytest.mark.usefixtures("sample_files")
def test_unusable_weights_stop_a_run_before_the_selection():
    Path("model.pt").write_text("no checkpoint")
    with pytest.raises(UserError, match=r"training\.transformer\.pretrained: can't read the weights in .*model\.pt"):
        pipeline.run(write_config(), "run", workers=1)
    assert not Path("run/tensors").exists()


def test_regressed_mass_of_two_networks_is_refused():
    with pytest.raises(UserError, match="mass-blind and transformer each give a regressed_mass"):
        load_config("demo", taggers=["mass-blind", "transformer"], k_fold=True, fit={"mass": "regressed_mass"})
