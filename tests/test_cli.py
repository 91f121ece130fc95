"""The command line's handling of Ctrl-C and of mistakes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pyarrow.parquet as pq
import pytest
import uproot

from higgsjet.config import load_config


def interrupt_after_first_batch(arguments, output_directory):
    """Run the command, send SIGINT once a batch exists, and return that batch's path, the status and stderr."""
    # As in a terminal, the whole process group is interrupted. A background job would inherit SIG_IGN.
    with subprocess.Popen(
        [sys.executable, "-m", "higgsjet", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        batch_paths = []
        while not batch_paths and process.poll() is None:
            time.sleep(0.2)
            batch_paths = list(output_directory.glob("samples/ggh-bb/*/0*.root"))
        os.killpg(process.pid, signal.SIGINT)
        _, stderr = process.communicate(timeout=120)
    return batch_paths[0], process.returncode, stderr


def test_ctrl_c_keeps_finished_batches_and_a_rerun_reaches_the_requested_events(command, tmp_path):
    arguments = ["run", "demo", "--events", "500", "--workers", "1", "--until", "select", "--out", str(tmp_path)]
    batch_path, status, stderr = interrupt_after_first_batch(arguments, tmp_path)
    assert status == 130
    assert "Traceback" not in stderr
    modification_time = batch_path.stat().st_mtime_ns
    assert command(*arguments).returncode == 0
    assert batch_path.stat().st_mtime_ns == modification_time
    expected_pt = uproot.open(batch_path)["Events/PFCands_pt"].array()
    os.truncate(batch_path, 100_000)
    shutil.rmtree(tmp_path / "tensors")
    assert command(*arguments).returncode == 0
    assert uproot.open(batch_path)["Events/PFCands_pt"].array().tolist() == expected_pt.tolist()
    for name, summary in json.loads((tmp_path / "manifests/select.json").read_text())["details"]["samples"].items():
        shard_paths = [next(tmp_path.glob(f"tensors/*/{shard}")) for shard in summary["shards"]]
        selected_count = sum(pq.read_metadata(path).num_rows for path in shard_paths)
        assert 500 * load_config("demo").samples[name].share <= selected_count < 1000, name


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "dmo"], "did you mean 'demo'"),
        (["run", "demo", "--until", "fits"], "did you mean 'fit'"),
        (["simulate", "qcd-b", "--events", "1", "--out", "x.root"], "did you mean 'qcd-bb'"),
        (["simulate", "qcd-bb", "--events", "0", "--out", "x.root"], "events"),
        (["jets", "no.root", "--out", "x.parquet"], "no.root"),
        (["score", "no.keras", "no.root", "--out", "x.parquet"], "no.keras"),
    ],
)
def test_mistake_gives_one_line_and_writes_nothing(command, tmp_path, arguments, message):
    process = command(*arguments, cwd=tmp_path)
    assert process.returncode == 1
    assert message in process.stderr
    assert len(process.stderr.splitlines()) == 1
    assert not list(tmp_path.iterdir())
