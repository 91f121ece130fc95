"""The entry points of the report: they draw the figures, and write them, the LaTeX tables and the HTML pages."""

from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from io import BytesIO
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from higgsjet.files import write_atomically, write_text
from higgsjet.fits.core.region_yields import N_MINUS_1_SUFFIX, SIDEBANDS_SUFFIX, YIELD, RegionHistograms
from higgsjet.fits.core.task_runner import TaskExecutor
from higgsjet.progress import show_progress
from higgsjet.report import search_tables, tables, yield_tables
from higgsjet.report.catalogue import FIGURES
from higgsjet.report.control import draw_control_plot
from higgsjet.report.figure_labels import draw_labelled_figure
from higgsjet.report.figure_spec import get_caption
from higgsjet.report.fit_report import load_fit_report, load_fit_reports
from higgsjet.report.html_pages import FigureSection, render_control_page, render_report_page, render_tables
from higgsjet.report.latex import ReserveOutput, write_latex_tables
from higgsjet.report.report_data import PlotMetadata, StoredRun
from higgsjet.report.style import use_style
from higgsjet.report.table_format import format_csv
from higgsjet.results import Inspection, Results, Yields

FIGURE_FORMATS = ("png", "pdf")
SECONDS_PER_FIGURE = 0.8

Drawing = Callable[[], Figure]
"""Draws a finished figure."""


def render_html(record: Results | Inspection | Yields) -> str:
    """Return the HTML tables that Jupyter shows for `record`."""
    if isinstance(record, Results):
        return render_tables(tables.build_overview_tables(record), record)
    if isinstance(record, Yields):
        return render_tables([yield_tables.build_total_table(record)])
    return render_tables(tables.build_inspection_tables(record))


def list_drawings(run: StoredRun, name: str) -> dict[str, Drawing]:
    """Return the drawings of the catalogue's entry `name`, by their paths under `figures/`. Most entries have one."""
    spec = FIGURES[name]
    metadata = run.metadata
    if spec.fit:
        metadata = metadata.restrict_to_eras(load_fit_report(run.results, spec.fit).eras)
    elif "search" in spec.sections and run.search.luminosity is not None:  # the search omits the eras without data
        metadata = replace(metadata.restrict_to_eras(run.search.eras), luminosity=run.search.luminosity)
    function = spec.load_function()
    if not spec.by_region:
        return {name: partial(draw_labelled_figure, partial(function, run), metadata, metadata.describe_selection())}
    return {
        f"{name}/{region}/{stem}": partial(draw_labelled_figure, draw, metadata, metadata.describe_selection(region))
        for (region, stem), draw in function(run).items()
    }


def list_control_drawings(regions: RegionHistograms, metadata: PlotMetadata) -> dict[str, Drawing]:
    """Return the control plots by their paths: `control/REGION/HISTOGRAM` and `control/REGION/n-1/HISTOGRAM`."""
    drawings: dict[str, Drawing] = {}
    for name in regions.histograms:
        if name == YIELD or name.endswith(SIDEBANDS_SUFFIX):
            continue
        stem = f"n-1/{name.removesuffix(N_MINUS_1_SUFFIX)}" if name.endswith(N_MINUS_1_SUFFIX) else name
        # A drawing is sent to a worker, so it holds only the histograms that it reads.
        used_names = regions.histograms.keys() & {YIELD, name, name + SIDEBANDS_SUFFIX}
        used_regions = replace(regions, histograms={key: regions.histograms[key] for key in used_names})
        for region in regions.list_regions(name):
            region_metadata = metadata.restrict_to_eras(regions.get_compared_eras(region))
            draw = partial(draw_control_plot, used_regions, region_metadata, name, region)
            selection_text = metadata.describe_selection(region)
            drawings[f"control/{region}/{stem}"] = partial(draw_labelled_figure, draw, region_metadata, selection_text)
    return drawings


def _render_figure(draw: Drawing, experiment: str | None) -> dict[str, bytes]:
    """Return the content of the figure's file in each of `FIGURE_FORMATS`."""
    figure = draw()
    figure.set_layout_engine(None)  # the drawing has computed the layout
    contents = {}
    with use_style(experiment):
        for file_format in FIGURE_FORMATS:
            buffer = BytesIO()
            figure.savefig(buffer, format=file_format)
            contents[file_format] = buffer.getvalue()
    return contents


def _write_figure(contents: Mapping[str, bytes], name: str, reserve_output: ReserveOutput) -> Path:
    """Save the files of a rendered figure, and return the path of the PNG file."""
    paths = {file_format: reserve_output(f"figures/{name}.{file_format}") for file_format in contents}
    for file_format, path in paths.items():
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(contents[file_format])
    return paths["png"]


def _write_catalogue_figure(run: StoredRun, name: str, reserve_output: ReserveOutput) -> FigureSection:
    """Save the figures of the catalogue's entry `name`, and return its section of `report.html`."""
    spec = FIGURES[name]
    caption = get_caption(spec.load_function(), default_title=name)
    png_paths = {
        figure_name: _write_figure(_render_figure(draw, run.metadata.experiment), figure_name, reserve_output)
        for figure_name, draw in list_drawings(run, name).items()
    }
    if spec.by_region:
        return FigureSection(caption, linked_names=list(png_paths))
    with Image.open(png_paths[name]) as image:
        return FigureSection(caption, b64encode(png_paths[name].read_bytes()).decode(), image.width)


def write_report(
    run: StoredRun,
    yields: Yields | None,
    figure_names: Sequence[str],
    reserve_output: ReserveOutput,
    advance_progress: Callable[[], None],
) -> None:
    """Write the figures, the fits' tables, and `report.html`, which with `yields` links to `control.html`."""
    figure_sections = []
    for name in figure_names:
        figure_sections.append(_write_catalogue_figure(run, name, reserve_output))
        advance_progress()
    search = run.results.search
    if search:
        text_tables = [search_tables.build_measurement_table(search), *search_tables.build_signal_tables(search)]
        write_latex_tables({"search": text_tables}, reserve_output)
    for report in load_fit_reports(run.results):
        write_latex_tables(report.build_latex_tables(run.metadata), reserve_output)
        for stem, table in report.build_csv_tables().items():
            write_text(reserve_output(f"tables/{stem}.csv"), format_csv(table))
    write_text(reserve_output("report.html"), render_report_page(run.results, run.metadata, yields, figure_sections))


def write_control_plots(
    regions: RegionHistograms,
    metadata: PlotMetadata,
    yields: Yields,
    reserve_output: ReserveOutput,
    executor: TaskExecutor,
) -> None:
    """Write every control plot, drawn on `executor`, and `control.html`, which shows them."""
    drawings = list_control_drawings(regions, metadata)
    with show_progress("control plots", len(drawings)) as progress_bar:
        arguments = ((draw, metadata.experiment) for draw in drawings.values())
        figures = executor.map(_render_figure, arguments, SECONDS_PER_FIGURE * len(drawings))
        for name, contents in zip(drawings, figures, strict=True):
            _write_figure(contents, name, reserve_output)
            progress_bar.advance()
    paths_by_region = {
        region: [f"figures/{name}" for name in drawings if name.startswith(f"control/{region}/")]
        for region in metadata.regions
    }
    write_text(reserve_output("control.html"), render_control_page(yields, metadata, paths_by_region))
