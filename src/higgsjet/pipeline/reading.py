"""Reading what a run has stored."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pydantic import TypeAdapter

from higgsjet.errors import UserError
from higgsjet.files import check_format, read_templates
from higgsjet.results import Results, Yields
from higgsjet.settings import describe_unknown_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from higgsjet.fits.core.region_yields import RegionHistograms
    from higgsjet.report.report_data import PlotMetadata, StoredRun

METADATA_FILE = "templates/setup.json"
RecordT = TypeVar("RecordT", Results, Yields)


def _read_record(record_class: type[RecordT], path: Path, stage: str) -> RecordT:
    try:
        stored = json.loads(path.read_bytes())
        check_format(path, stored["format"], record_class.model_fields["format"].default)
        return record_class.model_validate(stored)
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(f"{path.parent} has no readable {path.name}: has its run reached the {stage}?") from None


def read_results(folder: Path | str) -> Results:
    """Return the results of a run that has reached the fit.

    Args:
        folder: The run's output directory.

    Examples:
        >>> read_results("runs/mine").taggers["beta3"].auc > 0.6
        True
    """
    return _read_record(Results, Path(folder, "results.json"), "fit")


def read_yields(folder: Path | str) -> Yields:
    """Return the expected and observed events in each region, of a run that has reached the histogram stage.

    Args:
        folder: The run's output directory.

    Examples:
        >>> list(read_yields("runs/mine").regions["inclusive"].processes)
        ['higgs', 'qcd']
    """
    return _read_record(Yields, Path(folder, "yields.json"), "histograms")


def read_plot_metadata(output_directory: Path) -> "PlotMetadata":
    """Return the labels and colours that a run's figures were drawn with."""
    from higgsjet.report.report_data import PlotMetadata

    path = output_directory / METADATA_FILE
    try:
        metadata = TypeAdapter(PlotMetadata).validate_json(path.read_bytes())
    except (OSError, ValueError):
        raise UserError(
            f"{output_directory} has no readable {METADATA_FILE}: run it to the report, with this version"
        ) from None
    check_format(path, metadata.format, PlotMetadata.format)
    return metadata


def read_regions(output_directory: Path, metadata: "PlotMetadata") -> "RegionHistograms":
    """Return the histograms of every region, era and process."""
    from higgsjet.fits.core.region_yields import RegionHistograms

    return RegionHistograms.from_flat(read_templates(output_directory / "templates/regions.zip"), metadata.roles)


def read_run(output_directory: Path) -> "StoredRun":
    """Return all that a run's figures are drawn from."""
    from higgsjet.report.report_data import StoredRun

    metadata = read_plot_metadata(output_directory)
    return StoredRun.from_directory(output_directory, metadata, read_results(output_directory))


@dataclass(frozen=True)
class Picture:
    """One of a run's figures. Jupyter shows it, and `path` is its PNG file."""

    folder: Path
    name: str

    @property
    def path(self) -> Path:
        return self.folder / "figures" / f"{self.name}.png"

    def _repr_png_(self) -> bytes:
        return self.path.read_bytes()

    def draw(self) -> "Figure":
        """Return a newly drawn matplotlib figure, to edit and save."""
        from higgsjet.report.page import list_control_drawings, list_drawings

        figure_name = self.name.partition("/")[0]
        if figure_name != "control":
            return list_drawings(read_run(self.folder), figure_name)[self.name]()
        metadata = read_plot_metadata(self.folder)
        return list_control_drawings(read_regions(self.folder, metadata), metadata)[self.name]()


def figure(folder: Path | str, name: str) -> Picture:
    """Return one of a run's figures.

    Args:
        folder: The run's output directory.
        name: The figure's path under `figures/`, without a suffix: `roc`, say, or `control/REGION/HISTOGRAM`.

    Examples:
        >>> figure("runs/mine", "roc").draw().axes[0].get_xlabel()
        'Signal efficiency'
    """
    figure_directory = Path(folder, "figures")
    figure_names = [
        path.relative_to(figure_directory).as_posix().removesuffix(".png") for path in figure_directory.rglob("*.png")
    ]
    if not figure_names:
        raise UserError(f"{folder} has no figures: has its run reached the report?")
    if name not in figure_names:
        raise UserError(f"{folder}: {describe_unknown_name('figure', name, sorted(figure_names))}")
    return Picture(Path(folder), name)
