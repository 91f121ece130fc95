"""No run or command replaces or deletes a file that the user has created or edited."""

import shutil
from pathlib import Path

import particle_toy
import pyarrow.parquet as pq
import pytest
from toy import make_background_sample, run_analysis, write_events

from higgsjet import pipeline
from higgsjet.errors import UserError

pytestmark = pytest.mark.usefixtures("toys")
USER_TEXT = '{"mine": "about higgsjet"}'


@pytest.mark.parametrize(
    "name", ["results.json", "histograms.root", "figures/roc.png", "manifests/fit-mass.json", "control.html"]
)
def test_user_file_at_an_output_path_stops_the_run(name):
    path = Path("out", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(USER_TEXT)
    with pytest.raises(UserError, match=f"{name} exists, and higgsjet didn't write it"):
        run_analysis(until="report", figures=["roc"], histograms={"pt": {"column": "pt", "bins": [0, 1000]}})
    assert path.read_text() == USER_TEXT


def test_user_files_beside_outputs_are_kept():
    run_analysis(until="report", figures=["roc"])
    shard = next(Path("out").glob("tensors/*/bkg/*"))
    copies = [shutil.copy(path, path.with_stem("mine")) for path in (shard, Path("out/figures/roc.png"))]
    user_paths = [Path("out", name) for name in (".partial-thesis.tex", ".lock", "workspaces/mine.json")]
    for path in user_paths:
        path.write_text(USER_TEXT)
    run_analysis(until="report", cuts={"windows": {"eta": [0, None]}})
    assert not shard.exists()
    assert all(path.exists() for path in copies)
    assert all(path.read_text() == USER_TEXT for path in user_paths)


@pytest.mark.slow
def test_commands_replace_only_their_own_outputs():
    write_events("jets.root", particle_toy.make_stored_jet_events(5))
    pipeline.jets(["jets.root"], "output.parquet")
    pq.write_table(pq.read_table("output.parquet").replace_schema_metadata(), "mine.parquet")
    run_analysis()
    Path("mine.png").write_text(USER_TEXT)
    commands = {
        "data.root": lambda out: pipeline.simulate("ggh-bb", 1, out),
        "out/histograms.root": lambda out: pipeline.simulate("ggh-bb", 1, out),
        "mine.parquet": lambda out: pipeline.jets(["jets.root"], out),
        "mine.png": lambda out: pipeline.compare(["out"], out),
    }
    for name, run_command in commands.items():
        expected_content = Path(name).read_bytes()
        with pytest.raises(UserError, match=f"{name} exists"):
            run_command(name)
        assert Path(name).read_bytes() == expected_content
    assert pipeline.jets(["jets.root"], "output.parquet") == 5
    for name in "output.png", "output.pdf", "output.svg":
        pipeline.compare(["out"], name)
        pipeline.compare(["out"], name)


def test_two_colons_in_a_path_are_not_a_url_chain():
    Path("a").write_text(USER_TEXT)
    samples = make_background_sample(shutil.copy("bkg.root", "a::c.root"))
    assert run_analysis(samples, out="a::b") == run_analysis()
    assert Path("a").read_text() == USER_TEXT


@pytest.mark.parametrize("name", ["results.json", "workspaces/baseline.json", "histograms.root"])
@pytest.mark.parametrize("has_index", [True, False])
def test_edited_output_stops_the_run_and_is_kept(name, has_index):
    expected = run_analysis()
    path = Path("out", name)
    edited_content = path.read_bytes() + b" "
    path.write_bytes(edited_content)
    if not has_index:
        Path("out/.higgsjet-files").unlink()
    for settings in {}, {"luminosity": 3}, {"until": "select", "chunk_size": 700}:
        with pytest.raises(UserError, match=f"{name} has changed since higgsjet wrote it"):
            run_analysis(**settings)
        assert path.read_bytes() == edited_content
    path.rename("mine")
    assert run_analysis() == expected


def test_command_keeps_an_output_that_the_user_has_edited():
    run_analysis()
    pipeline.compare(["out"], "auc.svg")
    edited_text = Path("auc.svg").read_text().replace("#000000", "#ff0000")
    Path("auc.svg").write_text(edited_text)
    with pytest.raises(UserError, match=r"auc\.svg has changed since higgsjet wrote it"):
        pipeline.compare(["out"], "auc.svg")
    assert Path("auc.svg").read_text() == edited_text
