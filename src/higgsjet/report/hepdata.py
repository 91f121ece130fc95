"""A run's yields and its fits as a submission to HEPData."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
import yaml
from hepdata_lib import Submission, Table, Variable

from higgsjet.outputs import CREATOR_MARK
from higgsjet.report.fit_report import FitReport
from higgsjet.report.hepdata_tables import (
    RESERVED_LABELS,
    build_axis,
    build_column,
    build_expected_limit_column,
    build_table,
    iter_strength_columns,
)
from higgsjet.report.pass_fail_tables import iter_transfer_factor_tables
from higgsjet.report.report_data import PlotMetadata
from higgsjet.report.search_tables import PASS_FAIL_NAMES, is_pass_fail
from higgsjet.report.table_format import disambiguate_labels
from higgsjet.results import Count, Yields
from higgsjet.search_results import Contour, Joint, Measurement, Projection, SearchResult, Signal, describe_source

INTERVAL_DESCRIPTION = "Intervals are profiled, and the uncertainties' parts add in quadrature."


def _build_count_column(label: str, counts: Sequence[Count | None]) -> Variable:
    errors: dict[str, Sequence[Any]] = {
        "stat": [count.error if count else 0 for count in counts],
        "sys": [(-count.down, count.up) if count else (0, 0) for count in counts],
    }
    return build_column("Events", [count.value if count else None for count in counts], errors, process=label)


def _build_yields_table(yields: Yields, metadata: PlotMetadata) -> Table:
    regions = list(yields.regions.values())
    labels = disambiguate_labels(metadata.labels, RESERVED_LABELS)
    columns = []
    for process in dict.fromkeys(process for region in regions for process in region.processes):
        columns.append(_build_count_column(labels[process], [region.processes.get(process) for region in regions]))
    columns.append(_build_count_column("Background", [region.background for region in regions]))
    suffix = " outside the blinded window" if yields.blinded else ""
    if any(region.sidebands for region in regions):
        columns.append(_build_count_column(f"Background{suffix}", [region.sidebands for region in regions]))
    if any(region.data is not None for region in regions):
        columns.append(build_column("Events", [region.data for region in regions], process=f"Data{suffix}"))
    total_luminosity = sum(yields.luminosities.values())
    luminosities = [total_luminosity if region.luminosity is None else region.luminosity for region in regions]
    if not np.allclose(luminosities, total_luminosity):
        columns.append(build_column("Integrated luminosity", luminosities, units="1/fb"))
    region_labels = disambiguate_labels(metadata.regions)
    return build_table(
        "Yields",
        f"Events in each region, before any fit. Selection: {metadata.selection}.",
        build_axis("Region", [region_labels[name] for name in yields.regions]),
        *columns,
        location="yields.json",
        observable="N",
    )


def _iter_band_columns(
    projection: Projection, band: int | str, source: str, metadata: PlotMetadata
) -> Iterator[Variable]:
    """Yield the observed counts, the total background and signal, and each process. Unfitted bins have no value."""

    def mask_unfitted(values: Sequence[float] | np.ndarray) -> list[float | None]:
        return [None if count is None else value for count, value in zip(projection.observed, values, strict=True)]

    background = np.array(projection.qcd)
    signal = np.zeros(len(background))
    for process, values in projection.simulated.items():
        if metadata.roles[process] == "signal":
            signal += values
        else:
            background += values
    observed = [int(count) if count is not None and count.is_integer() else count for count in projection.observed]
    errors = {"total": mask_unfitted(projection.error)} if projection.error else {}
    yield build_column("Events", observed, process=source.capitalize(), band=band)
    yield build_column("Events", mask_unfitted(background), errors, process="Background", band=band)
    yield build_column("Events", mask_unfitted(signal), process="Signal", band=band)
    yield build_column("Events", mask_unfitted(projection.qcd), process="QCD, from the fit", band=band)
    labels = disambiguate_labels(metadata.labels, RESERVED_LABELS)
    for process, values in projection.simulated.items():
        yield build_column("Events", mask_unfitted(values), process=labels[process], band=band)


def _iter_spectrum_tables(search: SearchResult, metadata: PlotMetadata) -> Iterator[Table]:
    """Yield the post-fit mass spectra of each region and pT bin."""
    source = describe_source(search.measurement.source)
    region_labels = disambiguate_labels(metadata.regions)
    for index, pt_bin in enumerate(search.measurement.pt_bins):
        columns: list[Variable] = []
        for band, projection in pt_bin.bands.items():
            columns += _iter_band_columns(
                projection, PASS_FAIL_NAMES[band] if is_pass_fail(search) else band, source, metadata
            )
        min_pt, max_pt = pt_bin.pt
        bin_label = f"{region_labels[pt_bin.region]}, {min_pt:g} <= pT < {max_pt:g} GeV"
        yield build_table(
            f"Mass spectra {index + 1}",
            f"Events in each mass bin after the fit to {source}, by band of the tagger {search.tagger}: {bin_label}.",
            build_axis(search.mass, list(pairwise(search.mass_edges)), "GeV"),
            *columns,
            location=f"results.json, search.measurement.pt_bins[{index}]",
            observable="N",
        )


def _build_scan_table(measurement: Measurement) -> Table:
    points = measurement.scan
    source = describe_source(measurement.source)
    description = f"The signal strength and the signed local significance at each mass, fitted to {source}."
    if measurement.scan_global_p_value is not None:
        description += f" The global p-value of the highest is {measurement.scan_global_p_value:.3g}."
    return build_table(
        "Mass scan",
        description,
        build_axis("Signal mass", [point.mass for point in points], "GeV"),
        build_column("mu", [point.mu.value for point in points], {"total": [point.mu.error for point in points]}),
        build_column("Signed local significance", [point.z for point in points]),
        location="results.json, search.measurement.scan",
        observable="MU",
    )


def _iter_limit_tables(search: SearchResult) -> Iterator[Table]:
    """Yield the table of the limit and the significance, unless the expected ones are withheld."""
    sensitivity = search.ranking[search.tagger]
    if not sensitivity.upper_limit:
        return
    columns = [
        build_expected_limit_column("95% CLs limit on mu", [sensitivity.upper_limit]),
        build_column("Significance", [sensitivity.z.value], kind="Expected"),
    ]
    measurement = search.measurement
    if measurement.mu:
        kind = describe_source(measurement.source).capitalize()
        columns.append(build_column("95% CLs limit on mu", [measurement.upper_limit], kind=kind))
        columns.append(build_column("Significance", [measurement.z], kind=kind))
    yield build_table(
        "Limit and significance",
        "The 95% CLs upper limit on the signal strength, and the significance. The expected limit is without a signal.",
        build_axis("Tagger", [search.tagger]),
        *columns,
        location="results.json, search.ranking and search.measurement",
        observable="MU",
    )


def _build_correlation_table(values_table_name: str, fit: Joint, location: str) -> Table:
    parameter_pairs = list(product([f"mu({name})" for name in fit.strengths], repeat=2))
    return build_table(
        f"{values_table_name} correlations",
        f"The correlation coefficients between the fitted values of the table '{values_table_name}'.",
        build_axis("First", [first for first, _ in parameter_pairs]),
        build_axis("Second", [second for _, second in parameter_pairs]),
        build_column("Correlation", np.ravel(fit.correlation).tolist()),
        location=f"{location}.correlation",
        observable="CORR",
    )


def _iter_contour_tables(contours: Sequence[Contour], source: str, location: str) -> Iterator[Table]:
    """Yield a table for each pair of strengths and confidence level that has any points."""
    for index, contour in enumerate(contours):
        for level, optional_points in contour.points.items():
            points = [point for point in optional_points if point]
            if points:
                yield build_table(
                    f"{source.capitalize()} contour {index + 1} at {level}",
                    f"Points on the {level}% contour of mu({contour.x}) and mu({contour.y}) ({source.lower()}).",
                    build_axis(f"mu, {contour.x}", [x for x, _ in points]),
                    build_column(f"mu, {contour.y}", [y for _, y in points]),
                    location=f"{location}.contours[{index}]",
                    observable="MU",
                )


def _iter_strength_tables(signal: Signal, source: str, location: str) -> Iterator[Table]:
    """Yield the signal strengths and, if each process has one, their correlations and contours."""
    table_name = f"{source.capitalize()} strengths"
    process_strengths = signal.processes.strengths if signal.processes else {}
    strengths = [signal.mu, *process_strengths.values()]
    yield build_table(
        table_name,
        f"Signal strengths: the fitted rates over the predicted ones ({source.lower()}). {INTERVAL_DESCRIPTION}",
        build_axis("Signal", ["All together", *process_strengths]),
        *iter_strength_columns(strengths, [1] * len(strengths), "mu"),
        location=location,
        observable="MU",
    )
    if signal.processes and process_strengths:
        yield _build_correlation_table(table_name, signal.processes, f"{location}.processes")
        yield from _iter_contour_tables(signal.processes.contours, source, f"{location}.processes")


def _iter_cross_section_tables(fit: Joint, source: str, location: str) -> Iterator[Table]:
    """Yield the cross-sections in bins of the generated Higgs pT, and their correlations."""
    table_name = f"{source.capitalize()} cross-sections"
    pt_bins = [tuple(map(float, bin_name.split("-"))) for bin_name in fit.strengths]
    predicted = list(fit.predicted.values())
    yield build_table(
        table_name,
        f"Cross-sections in bins of the generated Higgs pT ({source.lower()}). {INTERVAL_DESCRIPTION}",
        build_axis("Generated Higgs pT", pt_bins, "GeV"),
        *iter_strength_columns(list(fit.strengths.values()), predicted, "Cross-section", "fb"),
        build_column("Predicted", predicted, units="fb"),
        location=location,
        observable="SIG",
    )
    yield _build_correlation_table(table_name, fit, location)


def _iter_search_tables(search: SearchResult, metadata: PlotMetadata) -> Iterator[Table]:
    yield from _iter_spectrum_tables(search, metadata)
    if search.measurement.scan:
        yield _build_scan_table(search.measurement)
    yield from _iter_limit_tables(search)
    yield from iter_transfer_factor_tables(search)
    for source, signal in reversed(search.signals.items()):  # the expected one first
        field_name = "expected" if signal is search.expected else "measurement.signal"
        location = f"results.json, search.{field_name}"
        yield from _iter_strength_tables(signal, source, location)
        if signal.cross_sections and signal.cross_sections.strengths:
            yield from _iter_cross_section_tables(signal.cross_sections, source, f"{location}.cross_sections")


def find_collision_energy(metadata: PlotMetadata) -> float | None:
    """Return the energy in GeV: the simulation's if all samples are simulated, else the one of all eras, or None.

    Files don't state their energy, and the default of `simulation.energy` need not be theirs.
    """
    if metadata.source:
        return float(yaml.safe_load(metadata.config)["simulation"]["energy"])
    energies = set(map(metadata.get_energy, metadata.luminosities))
    return energies.pop() if len(energies) == 1 else None


def build_submission(
    yields: Yields,
    search: SearchResult | None,
    metadata: PlotMetadata,
    energy: float | None,
    fit_reports: Sequence[FitReport] = (),
) -> Submission:
    """Return the yields and all of the fits that is not blinded or withheld. `energy` is in GeV, if it is known."""
    luminosity = sum(yields.luminosities.values())
    tables = [_build_yields_table(yields, metadata)]
    if search:
        for table in _iter_search_tables(search, metadata):
            table.description += f" The integrated luminosity is {search.luminosity or luminosity:g} /fb."
            tables.append(table)
    for report in fit_reports:
        fitted_luminosity = metadata.restrict_to_eras(report.eras).luminosity
        for table in report.iter_hepdata_tables(metadata):
            table.description += f" The integrated luminosity is {fitted_luminosity:g} /fb."
            tables.append(table)
    submission = Submission()
    submission.comment = f"Boosted {metadata.title}, {luminosity:g} /fb. Tables {CREATOR_MARK}."
    for table in tables:
        table.keywords["phrases"] = ["Higgs", "Jet Substructure", "Proton-Proton Scattering"]
        table.keywords["reactions"] = ["P P --> JET X"]
        if energy is not None:
            table.keywords["cmenergies"] = [energy]
        submission.add_table(table)
    return submission
