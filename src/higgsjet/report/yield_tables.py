"""Text tables of the events in each region."""

from collections.abc import Mapping

from higgsjet.cutflow_results import Cutflow, CutflowCount
from higgsjet.report.report_data import PlotMetadata
from higgsjet.report.table_format import EMPTY_CELL, TextTable, disambiguate_labels, format_with_uncertainty
from higgsjet.results import Count, RegionYields, Yields


def _format_count(count: Count | None) -> str:
    """Return the value with its statistical uncertainty and, in brackets, any relative systematic one."""
    if count is None:
        return EMPTY_CELL
    text = format_with_uncertainty(count.value, count.error)
    if count.value and (count.up or count.down):
        text += f" (+{count.up / abs(count.value):.1%} −{count.down / abs(count.value):.1%})"
    return text


def _list_data_rows(yields_by_region: Mapping[str, RegionYields], yields: Yields) -> list[list[str]]:
    """Return the rows of the data, and of the background with the same cuts. A region fills those of its blinding."""
    cells_by_label: dict[str, dict[str, str]] = {
        "Background in the sidebands": {},
        "Data in the sidebands": {},
        "Data": {},
    }
    if all(region.data is None for region in yields_by_region.values()):
        return []
    for name, region in yields_by_region.items():
        data_label = "Data"
        if region.sidebands and yields.region_blindings.get(name) != {}:
            cells_by_label["Background in the sidebands"][name] = _format_count(region.sidebands)
            data_label = "Data in the sidebands"
        if region.data is not None:
            cells_by_label[data_label][name] = f"{region.data:,}"
    return [
        [label, *(cells.get(name, EMPTY_CELL) for name in yields_by_region)]
        for label, cells in cells_by_label.items()
        if cells
    ]


def _build_table(
    title: str, yields: Yields, yields_by_region: Mapping[str, RegionYields], metadata: PlotMetadata | None
) -> TextTable:
    """Return a row for each process and a column for each region. Without `metadata` their names are their labels."""
    regions = list(yields_by_region.values())
    processes = list(regions[0].processes)
    process_labels: dict[str, str] = {}
    region_labels: dict[str, str] = {}
    if metadata:
        processes = metadata.sort_processes(processes)
        process_labels = disambiguate_labels(metadata.labels, ["Background"])
        region_labels = disambiguate_labels(metadata.regions)
    rows = []
    for name in processes:
        rows.append([process_labels.get(name, name), *(_format_count(region.processes[name]) for region in regions)])
    rows.append(["Background", *(_format_count(region.background) for region in regions)])
    rows += _list_data_rows(yields_by_region, yields)
    return TextTable([_mark_trial(title, yields), *(region_labels.get(name, name) for name in yields_by_region)], rows)


def _mark_trial(title: str, record: Yields | Cutflow) -> str:
    return f"{title} (TRIAL)" if record.trial else title


def build_total_table(yields: Yields, metadata: PlotMetadata | None = None) -> TextTable:
    """Return the yields summed over eras, with a row of luminosities if the regions sum different eras."""
    total_luminosity = sum(yields.luminosities.values())
    luminosity_cells = [f"{region.luminosity or total_luminosity:g} fb⁻¹" for region in yields.regions.values()]
    if len(set(luminosity_cells)) == 1:
        return _build_table(luminosity_cells[0], yields, yields.regions, metadata)
    header, rows = _build_table("Process", yields, yields.regions, metadata)
    return TextTable(header, [*rows, ["Luminosity", *luminosity_cells]])


def _format_cutflow_count(count: CutflowCount | None, role: str) -> str:
    if count is None:
        return "blinded"
    if role == "data":
        return f"{count.events:,}"
    return f"{format_with_uncertainty(count.expected, count.error)} ({count.events:,})"


def build_cutflow_table(cutflow: Cutflow) -> TextTable:
    """Return a row for each cut and a column for each process, with the simulated events in brackets."""
    rows = [
        [row.cut, *(_format_cutflow_count(row.processes[name], role) for name, role in cutflow.roles.items())]
        for row in cutflow.rows
    ]
    return TextTable([_mark_trial(f"{cutflow.region}, {cutflow.luminosity:g} fb⁻¹", cutflow), *cutflow.roles], rows)


def build_era_tables(yields: Yields, metadata: PlotMetadata | None = None) -> list[TextTable]:
    """Return the yields of each era, or no table if there is only one era."""
    if len(yields.by_era) <= 1:
        return []
    return [
        _build_table(f"{era}, {yields.luminosities[era]:g} fb⁻¹", yields, yields_by_region, metadata)
        for era, yields_by_region in yields.by_era.items()
    ]
