"""How the search treats the run's blinding, and the windows that regions have in its place."""

from collections.abc import Mapping

from higgsjet.config import Config
from higgsjet.config.fit_queries import get_blinded_windows
from higgsjet.config.object_model import identify_column
from higgsjet.settings import Range

RegionWindows = Mapping[str, Mapping[str, Range]]
"""Blinded windows, ends included, by region and then by column."""


def resolve_excluded_window(config: Config) -> Range | None:
    """Return the range of the fitted mass whose bins the search leaves out, or None if no data is blinded.

    It covers the window of each signal region, and of each region of the ridge's control sample.
    """
    search = config.search
    if not (search and config.blinded_window):
        return None
    masses = {identify_column(search.resolve_tagger(tagger).mass) for tagger in config.taggers}
    windows = []
    for name in (*config.list_regions("signal"), *search.ridge_control.regions):
        if config.all_regions[name].blind is None:
            windows.append(config.blinded_window)
        else:
            windows += [window for column, window in get_blinded_windows(config, name).items() if column in masses]
    lows, highs = zip(*windows or [config.blinded_window], strict=True)
    return min(lows), max(highs)


def resolve_other_windows(config: Config, tagger: str) -> RegionWindows:
    """Return the windows of the fitted regions that hide data in bins which are fitted with `tagger`."""
    excluded_window = resolve_excluded_window(config)
    if not (config.search and excluded_window):
        return {}
    mass = identify_column(config.search.resolve_tagger(tagger).mass)

    def is_excluded(column: str, window: Range) -> bool:
        return column == mass and excluded_window[0] <= window[0] and window[1] <= excluded_window[1]

    windows = {}
    for region in config.fitted_regions:
        region_windows = get_blinded_windows(config, region).items()
        windows[region] = {column: window for column, window in region_windows if not is_excluded(column, window)}
    return windows if any(windows.values()) else {}
