"""The text of a figure: users' labels, the legend, the experiment's header and the footnote with the selection."""

from collections.abc import Callable, Sequence
from textwrap import fill
from typing import Any

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.mathtext import MathTextParser
from matplotlib.transforms import offset_copy

from higgsjet.report.report_data import PlotMetadata, StoredRun
from higgsjet.report.style import use_style

MARGIN_INCHES = 0.08
HEADER_INCHES = 0.32
FOOTNOTE_SIZE_POINTS = 8
FOOTNOTE_CHARACTERS_PER_INCH = 15
LABEL_CHARACTERS_PER_LINE = 50
MAX_LEGEND_COLUMNS = 6


def is_valid_mathtext(text: str) -> bool:
    """Return whether matplotlib can typeset all that is between the dollar signs of `text`."""
    try:
        MathTextParser("path").parse(text)
    except ValueError:
        return False
    return True


def format_label(text: str, line_width: int = LABEL_CHARACTERS_PER_LINE) -> str:
    """Return a user's label for matplotlib: valid mathtext unchanged, and other text wrapped and escaped."""
    if text.startswith("_"):  # a legend omits such labels
        text = text.replace("_", " ", 1)
    if "$" in text and is_valid_mathtext(text):
        return text
    return fill(text, line_width).replace("$", r"\$")


def format_tagger_label(run: StoredRun, tagger: str, line_width: int = LABEL_CHARACTERS_PER_LINE) -> str:
    """Return a tagger's label for matplotlib."""
    return format_label(run.get_tagger_label(tagger), line_width)


def add_legend(figure: Figure, handles: Sequence[Any] | None = None, labels: Sequence[str] = ()) -> None:
    """Add a legend below the axes, where it hides nothing, in as many columns as fit.

    Without `handles` it has the entries of the first axes.
    """
    if handles is None:
        handles, labels = figure.axes[0].get_legend_handles_labels()
    max_width = figure.bbox.width - 2 * MARGIN_INCHES * figure.dpi
    for column_count in range(min(len(labels), MAX_LEGEND_COLUMNS), 0, -1):
        legend = figure.legend(
            handles, labels, loc="lower center", ncols=column_count, columnspacing=1.2, borderaxespad=0
        )
        if column_count == 1 or legend.get_window_extent().width <= max_width:
            return
        legend.remove()


def _add_footer(figure: Figure, selection_text: str) -> float:
    """Add the footnote, move the legends above it, and return the height of both in inches."""
    paragraphs = [str(figure.get_label()), f"Selection: {selection_text}."]
    line_width = int(FOOTNOTE_CHARACTERS_PER_INCH * figure.get_figwidth())
    footnote = figure.text(
        MARGIN_INCHES,
        MARGIN_INCHES,
        "\n".join(fill(paragraph, line_width) for paragraph in paragraphs if paragraph),
        size=FOOTNOTE_SIZE_POINTS,
        color="#444444",
        transform=figure.dpi_scale_trans,
        parse_math=False,
    )
    footer_height = 2 * MARGIN_INCHES + footnote.get_window_extent().height / figure.dpi
    for legend in figure.legends:
        legend.set_bbox_to_anchor((0.5, 0), offset_copy(figure.transFigure, figure, y=footer_height))
        footer_height += legend.get_window_extent().height / figure.dpi
    return footer_height


def _add_header(figure: Figure, metadata: PlotMetadata) -> float:
    """Add the experiment's name and label and the corner text, and return their height in inches."""
    line_offset = MARGIN_INCHES - HEADER_INCHES
    first_line = offset_copy(figure.transFigure, figure, y=line_offset)
    corner_text = figure.text(0.99, 1, metadata.corner_text, size=10, ha="right", transform=first_line)
    if not metadata.experiment:
        return HEADER_INCHES
    name = figure.text(0.01, 1, metadata.experiment, size=17, weight="bold", transform=first_line)
    after_name = offset_copy(first_line, figure, x=name.get_window_extent().width / figure.dpi + MARGIN_INCHES)
    label = figure.text(0.01, 1, format_label(metadata.label), size=13, style="italic", transform=after_name)
    if label.get_window_extent().x1 <= corner_text.get_window_extent().x0:
        return HEADER_INCHES
    second_line = offset_copy(first_line, figure, y=line_offset)
    corner_text.set_transform(second_line)
    return HEADER_INCHES - line_offset


def draw_labelled_figure(draw: Callable[[], Figure], metadata: PlotMetadata, selection_text: str) -> Figure:
    """Return the figure of `draw` in the experiment's style, with its header and footer.

    The figure grows by their heights, so its axes keep their size. Text from `Figure.set_label` starts the footnote.
    """
    with use_style(metadata.experiment):
        figure = draw()
        axes_height = figure.get_figheight()
        footer_height = _add_footer(figure, selection_text)
        header_height = _add_header(figure, metadata)
        total_height = axes_height + footer_height + header_height
        figure.set_figheight(total_height)
        layout = ConstrainedLayoutEngine(rect=(0, footer_height / total_height, 1, axes_height / total_height))
        figure.set_layout_engine(layout)
        layout.execute(figure)  # this also creates the ticks while the style is active
    return figure
