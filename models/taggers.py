"""The registry of taggers: networks that are trained, and observables that are cut on directly."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from math import nan
from pkgutil import resolve_name
from typing import Any

from higgsjet.analysis.features.point_sets import EVENT_SHAPES, JET_SHAPES
from higgsjet.analysis.features.raw_constituents import RAW_SHAPES
from higgsjet.analysis.features.scale_free import KINEMATIC_SHAPES, MISSING_SHAPES, TRACK_SHAPES
from higgsjet.analysis.images import Shape
from higgsjet.models.named_features import FeatureSpec
from higgsjet.models.settings import TrainingSettings

EMBEDDING = "embedding"
"""The input of a head that is trained on the stored output of a frozen backbone."""
BACKBONE_NAME = "backbone"
"""The name of the layer that holds a model's pretrained part."""
FIGURE_IMAGES = ("jet_image", "lund_image")
"""The small images that figures show. They are always stored, so that an edit to `figures` selects nothing."""


@dataclass(frozen=True)
class Network:
    """A tagger that needs training."""

    builder: str | Callable[..., Any]
    """The function `(shapes, **options)` that returns the Keras model.

    A built-in one is given as `module:function`, since importing it would load TensorFlow, which is slow.
    """
    required_inputs: tuple[str, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    section: str | None = None
    """The subsection of `training` that the builder gets as `settings`."""
    optional_inputs: tuple[str, ...] = ()
    """Further inputs, which it reads if every sample has them."""
    uses_truth: bool = False
    """Whether its inputs take their prongs from the truth's b-tag, which data doesn't have."""
    regresses_mass: bool = False
    """Whether it has a second output, ln(true mass / m_SD), which it learns from the signal."""
    features: FeatureSpec | None = None
    """The named features that its model takes. They are computed from its `required_inputs`."""
    classes: tuple[str, ...] = ()
    """The processes that it classifies. Its builder then gets `class_count`, and returns an output for each."""
    signal_classes: tuple[str, ...] = ()
    """The classes whose summed probability is its score."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The inputs that each file must be able to give."""
        needs_tracks = self.features is not None and self.features.uses_tracks
        return (*self.required_inputs, *(TRACK_SHAPES if needs_tracks else ()))

    def list_inputs(self, available_inputs: Collection[str]) -> tuple[str, ...]:
        """Return the required inputs, and those optional ones that are in `available_inputs`."""
        return (*self.required_inputs, *(name for name in self.optional_inputs if name in available_inputs))

    def get_model_shapes(self, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
        """Return the shape of each input of its model. `shapes` are those of all available inputs."""
        return self.features.shapes if self.features else {name: shapes[name] for name in self.list_inputs(shapes)}

    def build_model(self, shapes: Mapping[str, Shape], training: TrainingSettings) -> Any:
        """Return an untrained Keras model. `shapes` are those of all available inputs."""
        options = dict(self.options)
        if self.section:
            options["settings"] = getattr(training, self.section)
        builder = resolve_name(self.builder) if isinstance(self.builder, str) else self.builder
        class_count = [len(self.classes)] if self.classes else []
        return builder(self.get_model_shapes(shapes), *class_count, **options)


@dataclass(frozen=True)
class Observable:
    """A tagger that cuts on a stored column."""

    column: str
    sign: int = 1
    """1 if the signal lies at high values, −1 if at low ones."""
    undefined: float = nan
    """The value for a jet whose column is NaN. NaN fails every cut."""

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)


def list_stored_tensors(shapes: Mapping[str, Shape], networks: Iterable[Network]) -> frozenset[str]:
    """Return the tensors among `shapes` that a run stores: the constituents, `FIGURE_IMAGES` and `networks`' inputs."""
    used_inputs = {name for network in networks for name in network.list_inputs(shapes)}
    return frozenset(shapes.keys() & {*RAW_SHAPES, *FIGURE_IMAGES, *used_inputs})


TWO_STREAM_BUILDER = "higgsjet.models.networks.two_stream:build_model"
LUND_CNN_BUILDER = "higgsjet.models.networks.lund_cnn:build_model"
BOTH_IMAGES = ("jet_image", "event_image")

TAGGERS: dict[str, Network | Observable] = {
    "two-stream": Network(TWO_STREAM_BUILDER, BOTH_IMAGES),
    "jet-image": Network(TWO_STREAM_BUILDER, ("jet_image",)),
    "event-image": Network(TWO_STREAM_BUILDER, ("event_image",)),
    "no-neutral": Network(TWO_STREAM_BUILDER, BOTH_IMAGES, {"channels": (0, 2)}),
    "no-padding": Network(TWO_STREAM_BUILDER, BOTH_IMAGES, {"padding": False}),
    "beta3": Observable("beta3"),
    "n2": Observable("n2", sign=-1),
    "lund-cnn": Network(LUND_CNN_BUILDER, ("lund_image",), section="lund_cnn"),
    "lund-perturbative": Network(LUND_CNN_BUILDER, ("perturbative_lund_image",), section="lund_cnn"),
    # A jet without a third prong has no hard radiation, which is most likely for a colour singlet.
    "color-ring": Observable("color_ring", sign=-1, undefined=-1),
    "particles": Network(
        "higgsjet.models.networks.particles:build_model",
        tuple(JET_SHAPES),
        section="particles",
        optional_inputs=tuple(EVENT_SHAPES),
        uses_truth=True,
    ),
    "mass-blind": Network(
        "higgsjet.models.networks.mass_blind:build_model",
        tuple(KINEMATIC_SHAPES),
        section="mass_blind",
        optional_inputs=(*TRACK_SHAPES, *EVENT_SHAPES, *MISSING_SHAPES),
        regresses_mass=True,
    ),
    "transformer": Network(
        "higgsjet.models.networks.transformer:build_model",
        (*RAW_SHAPES, "blind_summary"),
        section="transformer",
        optional_inputs=("track_summary", "event_summary", *MISSING_SHAPES),
        regresses_mass=True,
    ),
}
