"""The report stage, and the control plots that end the histogram stage. Matplotlib is imported only to draw."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from higgsjet.files import write_text
from higgsjet.pipeline.reading import METADATA_FILE, read_regions, read_run, read_yields
from higgsjet.pipeline.selection_output import SelectionOutput
from higgsjet.pipeline.task import TaskContext
from higgsjet.processors.select import NON_CUT_ROWS
from higgsjet.progress import show_progress
from higgsjet.report.catalogue import FIGURES
from higgsjet.report.figure_spec import FigureSpec
from higgsjet.report.report_data import PlotMetadata
from higgsjet.results import Results, Yields

NUMBER = re.compile(r"(?<![\w\[.])[\d.]+")  # but not the digits of tau21 or Jet_pt[1]


@dataclass(frozen=True)
class ReportSettings:
    figure_names: Sequence[str]
    has_control_plots: bool


def _describe_cuts(selection: SelectionOutput) -> str:
    """Return the cuts as the cutflow names them, of a simulated sample if there is one: blinded data lacks some."""
    sample = selection.samples[(selection.simulated_samples or list(selection.samples))[0]]
    # With corrections, a cut occurs twice: loosely at first, and then with its own numbers.
    cuts = {NUMBER.sub("", name): name for name in sample.summary.cutflow if name not in NON_CUT_ROWS}
    return ", ".join(cuts.values()) or "none"


def _complete_metadata(metadata: PlotMetadata, selection: SelectionOutput, yields: Yields) -> PlotMetadata:
    """Return `metadata` with the colours and the selection text that the config leaves open."""
    from higgsjet.report.colours import assign_process_colours, assign_tagger_colours

    process_sizes = {
        name: sum(region.processes[name].value for region in yields.regions.values() if name in region.processes)
        for name in metadata.roles
    }
    given_tagger_colours = {name: colour for name, colour in metadata.tagger_colours.items() if colour}
    return replace(
        metadata,
        colours=assign_process_colours(metadata.roles, process_sizes, metadata.colours),
        tagger_colours=assign_tagger_colours(metadata.tagger_colours, given_tagger_colours),
        luminosities=yields.luminosities,
        region_blindings=yields.region_blindings,
        trial=yields.trial,
        selection=metadata.selection or _describe_cuts(selection),
    )


def draw_control_plots(
    context: TaskContext, settings: PlotMetadata, selection: SelectionOutput, histograms: None
) -> None:
    """Write the control plots and their page, from the files of the histogram stage."""
    from higgsjet.report.page import write_control_plots

    yields = read_yields(context.directory)
    metadata = _complete_metadata(settings, selection, yields)
    regions = read_regions(context.directory, metadata)
    write_control_plots(regions, metadata, yields, context.reserve_output, context.executor)


def write_plot_metadata(
    context: TaskContext, settings: PlotMetadata, selection: SelectionOutput, histograms: None
) -> None:
    """Write the labels and colours that figures are drawn with, and the yields for LaTeX."""
    from higgsjet.report.latex import write_yield_tables

    yields = read_yields(context.directory)
    metadata = _complete_metadata(settings, selection, yields)
    write_text(context.reserve_output(METADATA_FILE), TypeAdapter(PlotMetadata).dump_json(metadata, indent=1).decode())
    write_yield_tables(yields, metadata, context.reserve_output)


def _has_results(results: Results, spec: FigureSpec) -> bool:
    """Return whether the fit that a figure shows has results. It may have been left out, or replaced by another."""
    if spec.fit:
        return spec.fit in results.fits
    return results.search is not None or "search" not in spec.sections


def draw_report(
    context: TaskContext, settings: ReportSettings, selection: SelectionOutput, file_writers: Mapping[str, None]
) -> None:
    """Write the figures and `report.html`, from the files that the tasks `file_writers` have stored."""
    from higgsjet.report.page import write_report

    run = read_run(context.directory)
    figure_names = [
        name
        for name in settings.figure_names
        if (selection.input_shapes or not FIGURES[name].particles) and _has_results(run.results, FIGURES[name])
    ]
    yields = read_yields(context.directory) if settings.has_control_plots else None
    with show_progress("report", len(figure_names)) as progress_bar:
        write_report(run, yields, figure_names, context.reserve_output, progress_bar.advance)
