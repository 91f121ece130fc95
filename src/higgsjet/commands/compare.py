"""The `compare` command."""

from collections.abc import Sequence
from pathlib import Path

from higgsjet.errors import UserError
from higgsjet.files import PathLike
from higgsjet.outputs import check_output, record_output
from higgsjet.pipeline.reading import read_results
from higgsjet.report.comparison import write_comparison


def compare(runs: Sequence[PathLike], out: PathLike) -> None:
    """Draw every tagger's AUC in several runs as one figure.

    Args:
        runs: The runs' output directories, whose names label the figure.
        out: The PDF, PNG or SVG file to write.

    Examples:
        >>> compare(["runs/mine"], "auc.pdf")
    """
    results_by_run = {}
    for run in runs:
        results = read_results(run)
        results_by_run[Path(run).resolve().name + (" (TRIAL)" if results.trial else "")] = results
    if len(results_by_run) < len(runs):
        raise UserError(f"the directories {', '.join(map(str, runs))} need different names, which label the figure")
    output_path = check_output(out, (".pdf", ".png", ".svg"))
    write_comparison(results_by_run, output_path)
    record_output(output_path)
