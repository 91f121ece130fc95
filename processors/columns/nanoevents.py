"""Opening a chunk of any input file as coffea's NanoEvents."""

import warnings
from functools import cache

import awkward as ak
import numpy as np
from coffea.nanoevents import NanoEventsFactory, PFNanoAODSchema
from coffea.nanoevents.mapping import PreloadedSourceMapping
from coffea.nanoevents.mapping.base import BaseSourceMapping
from coffea.nanoevents.util import tuple_to_key

from higgsjet.processors.io.branches import to_numeric_arrays
from higgsjet.processors.io.open_file import OpenFile
from higgsjet.processors.io.readers import TreeReader
from higgsjet.processors.layouts.base import EXTERNAL_JET_PREFIX, EventReader


class _LazyColumns(PreloadedSourceMapping):
    """Rows of any table, as coffea's source of branches. coffea's own reads every column at once."""

    def __init__(self, table: EventReader, start: int, stop: int) -> None:
        BaseSourceMapping.__init__(self, None, 0, stop - start, virtual=True)
        examples = {
            name: table.examples[name] for name in sorted(table.examples) if not name.startswith(EXTERNAL_JET_PREFIX)
        }
        self.counted_lists = {f"n{name.partition('_')[0]}": name for name in examples if examples[name].ndim == 2}
        """For each counter that coffea expects, a list whose lengths it holds."""
        if isinstance(table, TreeReader) and table.plain_examples is not None:
            self.counted_lists = {}  # a TTree has its own counters, also for such names as Proton_multiRP
        self.read_column = cache(lambda name: table.read_columns([name], start, stop)[name])
        self.key = "table", "Events", f"0-{stop - start}"
        self.form = self._extract_base_form(examples | dict.fromkeys(self.counted_lists, ak.Array(np.zeros(0, int))))
        self.preload_column_source(*self.key[:2], table)

    def get_column_handle(self, table: EventReader, name: str, _allow_missing: bool) -> ak.Array:
        column = self.counted_lists.get(name, name)
        # The collection's pT is read too, so that the lengths of the lists are checked against it.
        names = {f"{column.partition('_')[0]}_pt", column} & table.columns
        values = to_numeric_arrays({key: self.read_column(key) for key in names})[column]
        return ak.to_packed(values) if column == name else ak.num(values)  # coffea takes lists to start at 0


def open_events(file: OpenFile, start: int, stop: int) -> ak.Array:
    """Return entries of an open file as NanoEvents. Branches are read when they are first used."""
    with warnings.catch_warnings(action="ignore"):  # coffea warns of every collection that the file lacks
        reader = file.events
        if isinstance(reader, TreeReader) and file.nanoaod is not None and reader.needs_coffea_reader:
            options = {"entry_start": start, "entry_stop": stop, "schemaclass": PFNanoAODSchema, "mode": "virtual"}
            return NanoEventsFactory.from_root(file.nanoaod, treepath="Events", **options).events()
        columns = _LazyColumns(file.events, start, stop)
        return NanoEventsFactory(PFNanoAODSchema(columns.form), columns, tuple_to_key(columns.key), "virtual").events()
