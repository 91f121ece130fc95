"""Tables of the transfer factors of the method pass-fail, and of the search's free rates."""

from collections.abc import Iterator
from itertools import chain, pairwise, product
from typing import TYPE_CHECKING

from higgsjet.report.hepdata_tables import build_axis, build_column, build_table
from higgsjet.report.table_format import EMPTY_CELL, TextTable, format_estimate
from higgsjet.search_results import SearchResult, describe_source

if TYPE_CHECKING:
    from hepdata_lib import Table


def format_order(order: tuple[int, int] | None) -> str:
    return f"({order[0]}, {order[1]})" if order else EMPTY_CELL


def build_background_tables(search: SearchResult) -> list[TextTable]:
    """Return the tables of the free rates, the transfer factors' orders and their F-tests, without empty ones."""
    rate_rows = [[label, format_estimate(rate)] for label, rate in search.measurement.free_rates.items()]
    order_rows = []
    test_rows = []
    for factor in search.transfer_factors:
        label = f"{factor.region}, {factor.era}"
        order_rows.append([label, format_order(factor.simulation_order), format_order(factor.residual_order)])
        for kind, tests in ("simulation", factor.simulation_tests), ("residual", factor.residual_tests):
            for test in tests:
                orders = f"{format_order(test.order)} to {format_order(test.higher_order)}"
                test_rows.append([f"{label}, {kind}", orders, f"{test.f_statistic:.2f}", f"{test.p_value:.2g}"])
    tables = [
        TextTable(["Free rate of", "Fitted over simulated"], rate_rows),
        TextTable(["Order in ρ and pT", "Simulation", "Residual"], order_rows),
        TextTable(["F-test in", "Orders", "F", "p-value"], test_rows),
    ]
    return [table for table in tables if table.rows]


def iter_transfer_factor_tables(search: SearchResult) -> Iterator["Table"]:
    """Yield a HEPData table of each transfer factor, with a row for each bin of pT and mass."""
    for index, factor in enumerate(search.transfer_factors):
        pt_bins, mass_bins = zip(*product(pairwise(factor.pt_edges), pairwise(search.mass_edges)), strict=True)
        maps = {
            "Simulation": factor.simulation if factor.simulation_order else None,
            describe_source(search.measurement.source).capitalize(): factor.fitted,
        }
        columns = [
            build_column("Pass / fail", list(chain(*values)), kind=kind) for kind, values in maps.items() if values
        ]
        if columns:
            yield build_table(
                f"Transfer factor {index + 1}",
                f"The fitted ratio of QCD jets that pass the tagger {search.tagger} to those that fail it, in the "
                f"region {factor.region} and the era {factor.era}.",
                build_axis("pT", pt_bins, "GeV"),
                build_axis(search.mass, mass_bins, "GeV"),
                *columns,
                location=f"results.json, search.transfer_factors[{index}]",
                observable="RATIO",
            )
