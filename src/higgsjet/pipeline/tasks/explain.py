"""The explain stage: the arrays behind the figures that show what a network has learnt."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

import awkward as ak
import numpy as np

from higgsjet.analysis.images import dense, sum_weighted_images
from higgsjet.analysis.weights import compute_matching_weights, compute_ratio_of_sums
from higgsjet.files import write_atomically
from higgsjet.models.cross_validation import HeldOutEvents
from higgsjet.models.interpret import compute_rotated_scores, get_first_filters
from higgsjet.models.store import load_model
from higgsjet.pipeline.tagged_events import TaggedEvents
from higgsjet.pipeline.task import TaskContext
from higgsjet.pipeline.trained_model import TrainedModel, group_by_network
from higgsjet.processors.shards import ShardBlockReader, read_table
from higgsjet.progress import show_progress

Arrays = dict[str, np.ndarray]

STUDIES_FORMAT = 1
EXTREME_JET_COUNT = 100
BETA3_SLICE_COUNT = 4
REWEIGHTING_BIN_COUNT = 12
ROTATED_EVENT_COUNT = 250
COLOR_RING_EDGES = np.linspace(0, 10, 41)


class InterpretationData:
    """Computes each figure's arrays from the simulated candidates of the signal regions."""

    def __init__(self, context: TaskContext, events: TaggedEvents, models: Mapping[str, TrainedModel]) -> None:
        self.output_directory = context.directory
        self.events = events
        self.selection = events.selection
        self.models = group_by_network(models.values())
        self.weights = events.candidates.weights
        self.is_signal = events.candidates.is_signal
        self.is_background = events.candidates.mask_samples(self.selection.list_samples("background"))
        self.shards = self.selection.list_shards(*events.candidates.tables)

    @cached_property
    def primary_network(self) -> HeldOutEvents:
        return self.events.get_held_out_events(next(iter(self.models)))

    def _read_column(self, name: str) -> np.ndarray:
        return np.asarray(read_table(self.shards, [name])[name])[self.events.candidates.shard_row_mask]

    def _average_images(self, image_name: str, weight_arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Return a weighted mean image for each array of weights over all candidates."""
        shape = self.selection.all_input_shapes[image_name]
        sums = np.zeros((len(weight_arrays), *shape))
        row_mask = self.events.candidates.shard_row_mask
        row_weights = np.zeros((len(weight_arrays), len(row_mask)))
        row_weights[:, row_mask] = weight_arrays
        start = 0
        for block in ShardBlockReader(self.shards).iter_blocks([image_name]):
            stop = start + len(block)
            sums += [sum_weighted_images(block[image_name], weights[start:stop], shape) for weights in row_weights]
            start = stop
        return np.array([total / (weights.sum() or 1) for total, weights in zip(sums, weight_arrays, strict=True)])

    def _average_by_class(self, image_name: str) -> np.ndarray:
        return self._average_images(image_name, [self.weights * self.is_signal, self.weights * self.is_background])

    def compute_average_images(self) -> Arrays:
        """Return each class's mean jet image and, if a network reads it and it is thus stored, the event image."""
        has_event_image = any("event_image" in models[0].inputs for models in self.models.values())
        image_names = ["jet_image", "event_image"] if has_event_image else ["jet_image"]
        return {name: self._average_by_class(name) for name in image_names}

    def compute_lund_images(self) -> Arrays:
        return {"images": self._average_by_class("lund_image")}

    def compute_color_ring(self) -> Arrays:
        color_ring = self._read_column("color_ring")
        arrays = {"edges": COLOR_RING_EDGES}
        for name, in_class in ("signal", self.is_signal), ("background", self.is_background):
            is_defined = in_class & np.isfinite(color_ring)
            values = color_ring[is_defined].clip(max=COLOR_RING_EDGES[-1])
            fractions = self.weights[is_defined] / self.weights[is_defined].sum()
            arrays[name] = np.array([np.histogram(values, COLOR_RING_EDGES, weights=fractions**n)[0] for n in (1, 2)])
            undefined_fraction = compute_ratio_of_sums(self.weights * (in_class & ~is_defined), self.weights * in_class)
            arrays[f"{name}_without"] = np.array(undefined_fraction)
        return arrays

    def compute_filters(self) -> Arrays:
        return get_first_filters(load_model(self.output_directory / self.models["two-stream"][0].path))

    def compute_extreme_jets(self) -> Arrays:
        held_out = self.primary_network
        indices = np.flatnonzero((held_out.test.weight != 0) & (self.is_signal | self.is_background))
        # Ranks tie beyond the last validation event, so the score orders the extremes.
        order = indices[np.lexsort((held_out.scores[indices], -held_out.test.rank[indices]))]
        extremes = order[:EXTREME_JET_COUNT], order[-EXTREME_JET_COUNT:]
        weight_arrays = [np.isin(np.arange(len(self.weights)), extreme).astype(float) for extreme in extremes]
        return {"images": self._average_images("jet_image", weight_arrays)}

    def compute_beta3_study(self) -> Arrays:
        beta3 = self._read_column("beta3")
        held_out = self.primary_network
        is_used = held_out.test_mask & np.isfinite(beta3)
        edges = np.linspace(0, np.quantile(beta3[is_used], 0.99), 41), np.linspace(0, 1, 41)
        joint_histograms = [
            np.histogram2d(beta3[mask], held_out.scores[mask], edges, weights=self.weights[mask])[0]
            for mask in (is_used & self.is_background, is_used & self.is_signal)
        ]
        slice_edges = np.nanquantile(beta3[self.is_signal], np.linspace(1, 0, BETA3_SLICE_COUNT + 1))
        slice_weights = [
            self.weights * self.is_signal * (beta3 <= high) * (beta3 >= low) for high, low in pairwise(slice_edges)
        ]
        return {
            "edges": np.array(edges),
            "joint": np.array(joint_histograms),
            "slices": slice_edges,
            "images": self._average_images("jet_image", slice_weights),
        }

    def compute_reweighted_images(self) -> Arrays:
        values = np.column_stack([self._read_column(name) for name in ("beta3", "delta_r_bb")])
        weight_arrays = compute_matching_weights(
            values, self.weights, self.is_background, self.is_signal, REWEIGHTING_BIN_COUNT
        )
        return {"images": self._average_images("jet_image", list(weight_arrays))}

    def compute_rotation_study(self) -> Arrays:
        """Return the scores under rotation of signal events that test the first fold of both networks."""
        first_model = self.models["two-stream"][0]
        signal_shards = self.selection.list_shards(*self.selection.list_samples("signal"))
        block = ShardBlockReader(signal_shards, selected=True).read_block(0, ["identity", *first_model.inputs])
        candidates = ak.to_packed(block[first_model.fold.is_test(block.identity)][:ROTATED_EVENT_COUNT])
        scores = {
            name: compute_rotated_scores(load_model(self.output_directory / self.models[name][0].path), candidates)
            for name in ("two-stream", "no-padding")
        }
        median_index = np.argsort(scores["two-stream"].mean(axis=1))[len(candidates) // 2]
        image = dense(candidates.event_image[[median_index]], self.selection.all_input_shapes["event_image"])[0]
        return scores | {"typical": np.array(median_index), "image": image}


STUDIES: dict[str, Callable[[InterpretationData], Arrays]] = {
    "average-images": InterpretationData.compute_average_images,
    "lund-images": InterpretationData.compute_lund_images,
    "color-ring": InterpretationData.compute_color_ring,
    "filters": InterpretationData.compute_filters,
    "extreme-jets": InterpretationData.compute_extreme_jets,
    "beta3": InterpretationData.compute_beta3_study,
    "reweighted-images": InterpretationData.compute_reweighted_images,
    "rotation": InterpretationData.compute_rotation_study,
}


def write_studies(
    context: TaskContext, needs_particles: Mapping[str, bool], events: TaggedEvents, models: Mapping[str, TrainedModel]
) -> None:
    """Write `studies.npz`, with arrays named FIGURE/NAME, for the figures that are the keys of `needs_particles`."""
    figure_names = [name for name in needs_particles if events.selection.input_shapes or not needs_particles[name]]
    arrays: Arrays = {}
    with show_progress("explain", len(figure_names)) as progress_bar:
        if figure_names:
            data = InterpretationData(context, events, models)
            for figure_name in progress_bar.track(figure_names, lambda _: 1):
                arrays |= {f"{figure_name}/{name}": array for name, array in STUDIES[figure_name](data).items()}
    with write_atomically(context.reserve_output("studies.npz")) as temporary_path:
        np.savez(temporary_path, allow_pickle=False, format=STUDIES_FORMAT, **arrays)
