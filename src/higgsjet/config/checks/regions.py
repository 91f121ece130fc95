"""Checks of the `regions` section."""

from higgsjet.config.checks.names import check_names
from higgsjet.config.object_model import identify_column
from higgsjet.config.queries import UncheckedConfig
from higgsjet.processors.columns.names import get_canonical_name
from higgsjet.processors.expressions.compiler import CANDIDATE
from higgsjet.processors.expressions.syntax import find_bounded_column


def check_regions(config: UncheckedConfig) -> None:
    """Raise ValueError if a region is invalid, or if the run needs a signal region and has none."""
    for name, region in config.regions.items():
        check_names(f"regions.{name}.data", "data process", region.data or (), config.data_processes)
        _check_triggers(config, name)
        _check_lowest_pt(config, name)
        _check_search_blinding(config, name)
    if (config.taggers or config.eft or config.search) and not config.list_regions("signal"):
        raise ValueError("regions: for taggers and fits, one must have the role signal")


def _check_search_blinding(config: UncheckedConfig, name: str) -> None:
    region = config.regions[name]
    if not (region.blind and config.search and region.role == "signal"):
        return
    for tagger in config.taggers:
        mass = config.search.resolve_tagger(tagger).mass
        if identify_column(mass) not in map(identify_column, region.blind):
            raise ValueError(f"regions.{name}.blind: the search fits the sidebands of {mass}, so add a window in it")


def _check_triggers(config: UncheckedConfig, name: str) -> None:
    region = config.regions[name]
    key = f"regions.{name}.triggers"
    if isinstance(region.triggers, dict):
        check_names(key, "era", region.triggers, config.era_names)
        for era in config.era_names:
            if era not in region.triggers:
                raise ValueError(f"{key}: give a list for the era {era} too")
    if region.triggers is not None and not all(map(region.get_triggers, config.era_names)):
        raise ValueError(f"{key}: give at least one, or null for those of cuts.triggers")


def _check_lowest_pt(config: UncheckedConfig, name: str) -> None:
    region = config.regions[name]
    thresholds = [low for column, (low, _) in region.windows.items() if get_canonical_name(column) == "pt" and low]
    bounded_columns = filter(None, map(find_bounded_column, region.cuts))
    pt_names = ("pt", "FatJet_pt", f"{next(iter(config.candidates), CANDIDATE)}.pt")
    thresholds.extend(low for column, low in bounded_columns if column in pt_names and low)
    thresholds.extend(region.pt_edges or ())
    min_pt = config.selection.jets.min_pt
    if thresholds and min(thresholds) < min_pt:
        raise ValueError(
            f"regions.{name} starts below selection.jets.min_pt ({min_pt:g} GeV): lower that to {min(thresholds):g}"
        )
