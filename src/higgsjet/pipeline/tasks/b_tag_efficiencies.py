"""Measuring the b-tag efficiency maps of each simulated process and era, on the jets of its selected events."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic_core import to_json

from higgsjet.files import write_text
from higgsjet.pipeline.event_set import EfficiencyMaps, EventSet, EventSettings, ShardGroup
from higgsjet.pipeline.selection_output import SelectionOutput
from higgsjet.pipeline.task import TaskContext
from higgsjet.processors.corrections import b_tag
from higgsjet.processors.histograms import HistogramFiller

EFFICIENCY_FILE = "b_tag_efficiencies.json"


def _sum_jet_weights(filler: HistogramFiller, shards: ShardGroup) -> dict[str, np.ndarray]:
    """Return, by the name of a b-tag weight, the maps of the generator weights of the tagged jets and of all jets."""
    sums: dict[str, Any] = defaultdict(float)
    for table in shards.iter_tables(filler, ()):
        event_weights = table["genWeight"] * table.evaluate_condition(table.compile_selection())[0]
        for name, factor in filler.model.weights.items():
            if not factor.b_tag:
                continue
            inputs = b_tag.compile_map_inputs(table.compiler, factor)
            scope = inputs[0].scope
            assert scope is not None
            is_member = table.evaluator.evaluate_node(scope.node)[0]
            is_tagged, *coordinates = (table.evaluate_numbers(values)[0][is_member] for values in inputs)
            weights = event_weights[table.branches.get_event_indices(scope.base)][is_member]
            bins = b_tag.find_map_bins(factor.b_tag, *coordinates)
            maps = np.zeros((2, *b_tag.get_map_shape(factor.b_tag)))
            np.add.at(maps[0], bins, weights * (is_tagged == 1))
            np.add.at(maps[1], bins, weights)
            sums[name] += maps
    return sums


def measure_b_tag_efficiencies(
    context: TaskContext, settings: EventSettings, selection: SelectionOutput
) -> EfficiencyMaps:
    """Return each sample's maps, and write them to `EFFICIENCY_FILE`.

    The samples of a process and era share their maps. A sample with the role `variation` has its own.
    """
    selection = replace(selection, samples=selection.samples | selection.variation_samples)
    events = EventSet(selection, settings, settings.fillers, executor=context.executor)
    factors = {
        name: {key: factor.b_tag for key, factor in filler.model.weights.items() if factor.b_tag}
        for name, filler in settings.fillers.items()
    }
    outputs = events.map_shard_groups(_sum_jet_weights, {name: () for name in selection.samples if factors[name]})
    sums: dict[tuple[str, str, str], Any] = defaultdict(float)
    for name, output in outputs:
        sample = selection.samples[name]
        for key, maps in output.items():
            sums[sample.era, sample.process, key] += sample.scale * maps
    efficiency_maps = {
        name: {
            key: b_tag.compute_efficiencies(
                *(sums[sample.era, sample.process, key] + np.zeros((2, *b_tag.get_map_shape(binning))))
            ).tolist()
            for key, binning in factors[name].items()
        }
        for name, sample in selection.samples.items()
    }
    write_text(context.reserve_output(EFFICIENCY_FILE), to_json(efficiency_maps).decode())
    return efficiency_maps
