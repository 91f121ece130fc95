"""The `hepdata` command."""

import math
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from higgsjet.errors import UserError
from higgsjet.files import PathLike, write_atomically
from higgsjet.outputs import check_output, record_output
from higgsjet.pipeline.reading import read_plot_metadata, read_results, read_yields
from higgsjet.report.fit_report import load_fit_reports
from higgsjet.report.hepdata import build_submission, find_collision_energy


def hepdata(run: PathLike, out: PathLike, energy: float | None = None) -> int:
    """Write a run's yields and its fits as a validated archive to upload to HEPData.

    Args:
        run: The output directory of a run that has its report or its control plots.
        out: The file to write, which ends in `.tar.gz`.
        energy: The collision energy in GeV. By default it is the simulation's, or that of the eras' years.

    Returns:
        The number of tables.

    Examples:
        >>> hepdata("runs/mine", "submission.tar.gz")
        1
    """
    if energy is not None and not 0 < energy < math.inf:
        raise UserError(f"energy must be a positive number of GeV, not {energy:g}")
    metadata = read_plot_metadata(Path(run))
    if metadata.trial:
        raise UserError(f"{run} holds a trial, which is not a result: run it without --max-files")
    results = read_results(run) if Path(run, "results.json").exists() else None
    search = results.search if results else None
    fit_reports = load_fit_reports(results) if results else []
    energy = energy or find_collision_energy(metadata)
    submission = build_submission(read_yields(run), search, metadata, energy, fit_reports)
    output_path = check_output(out, (".gz",))
    # hepdata_lib writes its archive into the working directory, and would overwrite a user's file of that name.
    with write_atomically(output_path) as temporary_path, TemporaryDirectory() as directory, chdir(directory):
        submission.create_files("tables")
        shutil.copy("submission.tar.gz", temporary_path)
    record_output(output_path)
    return len(submission.tables)
