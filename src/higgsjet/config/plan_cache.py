"""One `SelectionPlan` for each config and sample while a run is planned, so that each is compiled and checked once.

A config can't hold them itself: its copies would inherit them, and a registered cut may change between runs.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from higgsjet.processors.selection_plan import SelectionPlan

_ACTIVE_PLANS = ContextVar[dict[tuple[int, str], tuple[object, SelectionPlan]] | None]("selection plans", default=None)
"""By the config's ID and the sample. Each value keeps its config alive, so that no other object gets that ID."""


@contextmanager
def cache_selection_plans() -> Iterator[None]:
    """Make `get_cached_plan` build each plan only once during the block."""
    token = _ACTIVE_PLANS.set({})
    try:
        yield
    finally:
        _ACTIVE_PLANS.reset(token)


def get_cached_plan(config: object, sample: str, build_plan: Callable[[str], SelectionPlan]) -> SelectionPlan:
    """Return `build_plan(sample)`, or its earlier result for `config` within `cache_selection_plans`."""
    plans = _ACTIVE_PLANS.get()
    if plans is None:
        return build_plan(sample)
    key = id(config), sample
    if key not in plans:
        plans[key] = config, build_plan(sample)
    return plans[key][1]
