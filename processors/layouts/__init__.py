"""The layouts in which a file can hold its events, and how one is chosen from the file's columns."""

from collections.abc import Collection

from higgsjet.processors.layouts.base import EventReader, Layout
from higgsjet.processors.layouts.delphes import Delphes
from higgsjet.processors.layouts.jet_sets import JetClass, JetClass2, QuarkGluon, TopTagging
from higgsjet.processors.layouts.nanoaod import NanoAod
from higgsjet.processors.layouts.translation import Translation

STORED_JETS_LAYOUT = NanoAod(None, is_full_event=False)
"""The layout with stored jets and no particles."""
LAYOUTS: dict[str, Layout] = {
    "PFNano": NanoAod("PFCands", links=("FatJetPFCands_pFCandsIdx", "JetPFCands_pFCandsIdx")),
    "NanoAOD v15": NanoAod("PFCand", is_full_event=False),
    "NanoAOD": STORED_JETS_LAYOUT,
}
TRANSLATIONS: tuple[type[Translation], ...] = (Delphes, JetClass2, JetClass, TopTagging, QuarkGluon)
"""Adapters from other programs' columns to PFNano. A file gets the first whose `signature` columns it has."""


def apply_translation(reader: EventReader) -> EventReader:
    """Return `reader` inside the first translation that matches its columns, or unchanged if none does."""
    for translation_class in TRANSLATIONS:
        if reader.columns.issuperset(translation_class.signature):
            return translation_class(reader)
    return reader


def get_layout_name(branches: Collection[str]) -> str | None:
    """Return the name of the first layout whose identifying branch is in `branches`, or None."""
    return next((name for name, layout in LAYOUTS.items() if layout.identifying_branch in branches), None)


def get_layout(branches: Collection[str]) -> Layout:
    """Return the layout of a file with `branches`, or `STORED_JETS_LAYOUT` if none matches."""
    name = get_layout_name(branches)
    return STORED_JETS_LAYOUT if name is None else LAYOUTS[name]


def find_unusable_reason(branches: Collection[str]) -> str | None:
    """Return why a file with `branches` cannot be analysed, or None if it can."""
    if get_layout_name(branches) is None:
        expected_branches = ", ".join(f"{layout.identifying_branch} ({name})" for name, layout in LAYOUTS.items())
        return f"it has neither particles nor large jets: expected one of {expected_branches}"
    for name in get_layout(branches).list_required_branches():
        if name not in branches:
            return f"it has no branch {name}"
    return None
