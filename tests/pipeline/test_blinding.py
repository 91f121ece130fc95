"""No stored file holds a blinded event."""

import contextlib
from pathlib import Path

import numpy as np
import particle_toy
import pyarrow.parquet as pq
import pytest
import toy
from run_files import list_files
from toy import DATA, run_analysis, write_events

from higgsjet import pipeline
from higgsjet.errors import UserError

pytestmark = pytest.mark.usefixtures("toys")
PATCHED_FUNCTIONS = {
    "select": "higgsjet.pipeline.tasks.select.compute_picobarns_per_weight",
    "fit": "higgsjet.pipeline.tasks.results.write_text",
}


def is_in_default_window(masses):
    return (masses >= 110) & (masses < 138)


def test_jets_command_blinds_by_the_computed_and_the_stored_mass():
    data_path = write_events("jets.root", particle_toy.make_stored_jet_events(300, data=True))

    def read_masses(**options):
        pipeline.jets([data_path], "jets.parquet", **options)
        return pq.read_table("jets.parquet")["msd"].to_numpy()

    def is_blinded(low, high, masses):
        return (masses > low / particle_toy.STORED_MASS_FACTOR + 0.7) & (masses < high)

    all_masses = read_masses(unblind=True)
    assert len(all_masses) == 300
    sideband_masses = read_masses()
    assert not is_blinded(110, 138, sideband_masses).any()
    assert len(sideband_masses) == pytest.approx((~is_blinded(110, 138, all_masses)).sum(), abs=6)
    Path("mine.yaml").write_text("collisions: {window: [70, 90], unblind: true}")
    sideband_masses = read_masses(config="mine.yaml")
    assert not is_blinded(70, 90, sideband_masses).any()
    assert is_blinded(110, 138, sideband_masses).any()


@pytest.mark.parametrize(
    ("error_class", "stage"),
    [
        (None, None),
        (UserError, "select"),
        (UserError, "fit"),
        (KeyboardInterrupt, "select"),
        (KeyboardInterrupt, "fit"),
    ],
)
@pytest.mark.slow
def test_blinded_rerun_deletes_the_outputs_of_an_unblinded_run(monkeypatch, error_class, stage):
    def raise_error(*arguments, **options):
        raise error_class("stopped")

    with monkeypatch.context() as patch, pytest.raises(error_class) if error_class else contextlib.nullcontext():
        if error_class:
            patch.setattr(PATCHED_FUNCTIONS[stage], raise_error)
        run_analysis(DATA, collisions={"unblind": True}, until="report", figures=["mass"])
    run_analysis(DATA, until="select")
    run_analysis(DATA, out="fresh", until="select")
    assert list_files("out") == list_files("fresh")
    masses = toy.read_shard_rows(Path("out").glob("tensors/*/data/*")).msd
    assert len(masses) > 500
    assert not np.any(is_in_default_window(masses))


def test_fitted_mass_is_blinded_as_well():
    run_analysis(DATA, fit={"replicas": 20, "mass": "mass"})
    rows = toy.read_shard_rows(Path("out").glob("tensors/*/data/*"))
    assert not np.any(is_in_default_window(rows.msd) | is_in_default_window(rows.mass))
