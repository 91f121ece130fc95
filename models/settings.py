"""The cross-validation folds, and the settings of the config's `training` section."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from higgsjet.analysis.features.raw_constituents import MAX_CONSTITUENTS
from higgsjet.settings import Name, Range, Settings, StringList

FoldMask = Callable[[np.ndarray], np.ndarray]
"""A method of `Fold` that takes event identities, and returns which of them train, validate or test."""


class Fold(NamedTuple):
    """One split of the events into test, validation and training sets.

    An event's identity, which is a hash, assigns it to one of `parts` equal parts. The part `number` is the test set,
    the next one is the validation set, and the others are the training set.
    """

    number: int
    parts: int

    def _compute_part_offsets(self, identities: np.ndarray) -> np.ndarray:
        """Return how many parts each event lies after the test part, cyclically."""
        part_indices = (np.asarray(identities) % np.uint64(self.parts)).astype(int)
        return (part_indices - self.number) % self.parts

    def is_test(self, identities: np.ndarray) -> np.ndarray:
        return self._compute_part_offsets(identities) == 0

    def is_validation(self, identities: np.ndarray) -> np.ndarray:
        return self._compute_part_offsets(identities) == 1

    def is_training(self, identities: np.ndarray) -> np.ndarray:
        return self._compute_part_offsets(identities) > 1


def assign_test_identities(identities: np.ndarray, folds: Sequence[Fold]) -> np.ndarray:
    """Return identities that make every event a test event of one of `folds`, for a sample outside the training."""
    return np.asarray(identities) % np.uint64(len(folds))


DropoutRate = Annotated[float, Field(ge=0, lt=1)]


class LundCnnSettings(Settings):
    filters: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (16, 16, 32, 32)
    """The number of filters in each of the four convolutions."""
    dropout: tuple[DropoutRate, DropoutRate] = (0.25, 0.0)
    """The dropout rates after the second convolution and after the fourth."""
    dense: PositiveInt = 800
    """The number of neurons in the dense layer."""


class ParticleSettings(Settings):
    """The `particles` tagger's architecture, and a schedule that replaces the general one of `training`."""

    width: int = Field(64, ge=4, le=1024)
    """The number of neurons for each constituent."""
    rounds: int = Field(2, ge=1, le=8)
    """The number of times that the constituents' features are summed, and the sum is fed back to each of them."""
    dropout: DropoutRate = 0.1
    """The dropout rate before each of the last two layers."""
    epochs: PositiveInt = 12
    """The number of epochs, over which the learning rate falls to 0. The one with the best validation loss is kept."""
    batch_size: int = Field(128, ge=2, le=10_000)
    """The number of events in each training step."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """The optimiser: adamw, or muon, which needs fewer epochs."""
    learning_rate: float = Field(2e-3, gt=0)
    """The learning rate at its peak."""
    weight_decay: float = Field(0.05, ge=0)
    """Each step shrinks the weights by this times the learning rate."""


class RegressionSettings(Settings):
    """The loss of a network that gives a score and regresses the mass."""

    regression_weight: float = Field(1.0, gt=0)
    """The weight of the mass regression's loss, relative to the score's."""
    regression_width: float = Field(0.03, gt=0)
    """The residual in ln m at which the regression's Huber loss changes from quadratic to linear."""
    peak_width: float = Field(0.04, gt=0)
    """The residual in ln m that halves a signal jet's weight in the score's loss, since only the peak helps a fit."""


class MassBlindSettings(RegressionSettings, ParticleSettings):
    """The `mass-blind` tagger's architecture and loss, and a schedule that replaces the general one of `training`."""

    width: int = Field(32, ge=4, le=1024)
    """The number of neurons for each constituent; subjets and the last layers have twice as many."""
    epochs: PositiveInt = 6
    """The number of epochs, over which the learning rate falls to 0. The one with the best validation loss is kept."""
    batch_size: int = Field(256, ge=2, le=10_000)
    """The number of events in each training step."""
    optimizer: Literal["adamw", "muon"] = "muon"
    """The optimiser: muon, or adamw, which needs twice the epochs and a quarter of the learning rate."""
    learning_rate: float = Field(8e-3, gt=0)
    """The learning rate at its peak."""
    weight_decay: float = Field(0.5, ge=0)
    """Each step shrinks the weights by this times the learning rate."""
    particle_dropout: DropoutRate = 0.05
    """The fraction of the constituents and towers that is dropped at random in training."""


HEAD_SIZE = 16
"""The number of features in each attention head of a transformer that is trained from scratch."""
FINE_TUNING_EPOCHS = 3
FULL_TRAINING_EPOCHS = 12


class TransformerSettings(RegressionSettings):
    """The `transformer` tagger's weights and sizes, and a schedule that replaces the general one of `training`."""

    pretrained: str | None = Field(None, min_length=1)
    """The weights of Sophon or ParT: a .pt or .onnx file, or a Hugging Face model as owner/name or
    hf://owner/name/file. With null, the network is trained from scratch."""
    freeze: bool = False
    """Whether only the head is trained, on embeddings that the workers compute once."""
    family: Literal["sophon", "part"] | None = None
    """The model, sophon or part, whose inputs and layers the pretrained one has. null tells by its class count."""
    particles: int = Field(80, ge=2, le=MAX_CONSTITUENTS)
    """The number of the hardest constituents that it reads. The public models were trained with 128."""
    blocks: int = Field(4, ge=1, le=32)
    """Without pretrained weights, the number of attention blocks."""
    heads: int = Field(4, ge=1, le=32)
    """Without pretrained weights, the number of attention heads. Each has 16 features."""
    width: int = Field(128, ge=4, le=1024)
    """The number of neurons in each layer of the head."""
    dropout: DropoutRate = 0.1
    """The dropout rate before each of the score's last two layers."""
    block_dropout: DropoutRate = 0.0
    """The dropout rate on the updates in each attention block."""
    epochs: PositiveInt | None = None
    """The number of epochs, over which the learning rate falls to 0. null means 3 to fine-tune, and otherwise 12."""
    batch_size: int = Field(64, ge=2, le=10_000)
    """The number of events in each training step."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """The optimiser: adamw or muon."""
    learning_rate: float = Field(2e-3, gt=0)
    """The learning rate at its peak."""
    pretrained_rate_factor: float = Field(0.1, gt=0, le=1)
    """The factor on the learning rate of the pretrained layers."""
    weight_decay: float = Field(0.05, ge=0)
    """Each step shrinks the weights by this times the learning rate."""

    @model_validator(mode="after")
    def _check_pretrained_weights(self) -> Self:
        for key in ("blocks", "heads") if self.pretrained else ("freeze", "family"):
            if not self.is_default(key):
                cause = "is fixed by the pretrained model" if self.pretrained else "needs a value for pretrained"
                raise ValueError(f"{key} {cause}")
        return self

    @property
    def default_epochs(self) -> int:
        return FINE_TUNING_EPOCHS if self.pretrained and not self.freeze else FULL_TRAINING_EPOCHS


ScheduledSettings = ParticleSettings | TransformerSettings
"""The subsections of `training` that have a schedule of their own."""


class Reweighting(Settings):
    """Gives signal and background the same spectrum in training, so that a network cannot exploit the mass."""

    taggers: tuple[str, ...] = ()
    """The networks that are trained with reweighting, including registered ones. mass-blind and transformer always
    are."""
    columns: tuple[str, ...] = Field(("msd", "pt"), min_length=1, max_length=4)
    """The columns in which the signal is reweighted to the background's spectrum."""
    bins: tuple[Annotated[int, Field(ge=1, le=100)], ...] = (20, 4)
    """For each column, the number of bins. They hold equally many background events."""
    max_factor: float = Field(3.0, ge=1)
    """The highest factor on the signal's fraction in a bin. Where more is needed, the background is weighted down."""

    @model_validator(mode="after")
    def _check_bin_counts(self) -> Self:
        if len(self.bins) != len(self.columns):
            raise ValueError(f"bins {list(self.bins)} must have one entry for each of columns {list(self.columns)}")
        return self


MAX_CLASSES = 20
InputName = Annotated[str, Field(pattern=r"^[A-Za-z]\w{0,99}$")]


class NamedNetworkSettings(Settings):
    """A classifier of two or more processes, on named features."""

    architecture: Literal["deep-sets", "transformer"] = "deep-sets"
    """The built-in model: deep-sets, or transformer, which has JetClass's features and `training.transformer`."""
    python: str | None = Field(None, min_length=1)
    """Instead of a built-in model, a file or module whose build_model(shapes, class_count) returns a Keras model."""
    inputs: dict[InputName, Annotated[StringList, Field(min_length=1)]] = {}
    """The features of each input, as in {points: [part_deta, part_dphi]}. The default is JetClass's 17, and a mask."""
    preprocess: str | None = Field(None, min_length=1)
    """Instead of `inputs`, weaver's YAML data config or preprocess.json, with the features and their scaling."""
    particles: int = Field(MAX_CONSTITUENTS, ge=1, le=MAX_CONSTITUENTS)
    """The number of the hardest constituents that `inputs` hold."""
    width: int = Field(64, ge=4, le=1024)
    """The number of neurons for each constituent in deep-sets."""
    classes: tuple[Name, ...] = Field((), max_length=MAX_CLASSES)
    """The processes to tell apart, in the order of the outputs. The default is every signal and background."""
    efficiencies: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = Field((0.5, 0.9), min_length=1, max_length=3)
    """The efficiencies of each class at which the rejection of the first background class is given."""
    importance_jets: int = Field(2000, ge=0, le=100_000)
    """The number of test jets on which each feature's permutation importance is measured; 0 for none."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        is_transformer = self.architecture == "transformer"
        for key, is_active, excluded_keys in (
            ("architecture: transformer", is_transformer, ("python", "inputs", "preprocess", "particles", "width")),
            ("python", self.python, ("width",)),
            ("preprocess", self.preprocess, ("inputs", "particles")),
        ):
            for excluded_key in excluded_keys if is_active else ():
                if not self.is_default(excluded_key):
                    raise ValueError(f"{excluded_key} does not apply with {key}: remove one of them")
        if len(set(self.classes)) < len(self.classes):
            raise ValueError(f"classes {list(self.classes)} has a name twice")
        return self


FILE_SET_KEYS = ("test_files", "validation_files", "train_files")
"""The settings with fixed files, in the order of the parts of the first `Fold`."""


class TrainingSettings(Settings):
    parts: int = Field(4, ge=3, le=20)
    """The number of equal parts of the events: one tests, one validates and the rest train. 4 is 50/25/25."""
    seed: int | None = Field(None, ge=0)
    """The seed of the networks' initial weights and batches. null means the top-level `seed`. Another value trains them
    again on the same events, which shows how much a result varies between trainings."""
    train_files: StringList = ()
    """Files, directories or globs among the samples' files, whose events all train. Other files are split by hash."""
    validation_files: StringList = ()
    """Those whose events all choose the best epoch and the cuts."""
    test_files: StringList = ()
    """Those whose events all test."""
    optimizer: Literal["adadelta", "adam", "adamw", "muon"] = "adadelta"
    """The optimiser: adadelta, adam, adamw or muon. With the last two, the learning rate falls to 0 at `max_epochs`."""
    weight_decay: float = Field(0.05, ge=0)
    """With adamw or muon, each step shrinks the weights by this times the learning rate."""
    learning_rate: float | None = Field(None, gt=0)
    """The learning rate; null means 1 for adadelta and 0.001 for the others."""
    batch_size: int = Field(128, ge=2, le=10_000)
    """The number of events in each training step."""
    min_steps: PositiveInt = 1
    """An epoch has at least this many steps. If the events are too few for that, the batches shrink."""
    max_epochs: int = Field(30, ge=1)
    """The maximum number of epochs."""
    stop_on: Literal["significance", "loss"] = "significance"
    """The validation metric, significance or loss, that selects the best epoch."""
    stop_efficiencies: Range = (0.25, 0.75)
    """With `stop_on: significance`, the gain is averaged over cuts in this range of signal efficiency."""
    patience: int = Field(2, ge=1)
    """Training stops after this many epochs without a better one."""
    regulariser: float = Field(1.0, gt=0)
    """A term that is added to each pixel's standard deviation before dividing by it, so that rarely hit pixels are
    not amplified. Its unit is the channel's mean standard deviation."""
    bfloat16: bool = True
    """Whether to train in mixed precision on a GPU, or on a CPU with bfloat16. Networks are saved and scored in
    float32."""
    lund_cnn: LundCnnSettings = LundCnnSettings()
    particles: ParticleSettings = ParticleSettings()
    mass_blind: MassBlindSettings = MassBlindSettings()
    transformer: TransformerSettings = TransformerSettings()
    reweighting: Reweighting = Reweighting()
    networks: dict[Name, NamedNetworkSettings] = {}
    """Further taggers, which classify several processes from named features, as in {mine: {classes: [qcd, hbb]}}."""

    @property
    def file_sets(self) -> tuple[tuple[str, ...], ...]:
        """The patterns of each of `FILE_SET_KEYS`, or nothing if none has any."""
        patterns = tuple(getattr(self, key) for key in FILE_SET_KEYS)
        return patterns if any(patterns) else ()

    def resolve_section(self, section: str | None) -> "TrainingSettings":
        """Return the settings that apply to a network whose subsection is `section`.

        A subsection's schedule replaces the general one. The other subsections are reset to their defaults, so that
        editing them does not retrain this network.
        """
        section_settings = getattr(self, section) if section else None
        used_sections = {section: section_settings} if section else {}
        if not isinstance(section_settings, ScheduledSettings):
            section_names = {name for name, value in self if isinstance(value, Settings)}
            excluded_keys = {*section_names, *FILE_SET_KEYS, "networks", "seed"}
            return TrainingSettings(**self.model_dump(exclude=excluded_keys) | used_sections)
        is_transformer = isinstance(section_settings, TransformerSettings)
        epoch_count = section_settings.epochs or self.transformer.default_epochs
        return TrainingSettings(
            **self.model_dump(include={"parts", "stop_efficiencies"}) | used_sections,
            bfloat16=self.bfloat16 and is_transformer,  # the others' matrices are too small for it to be faster
            optimizer=section_settings.optimizer,
            weight_decay=section_settings.weight_decay,
            learning_rate=section_settings.learning_rate,
            batch_size=section_settings.batch_size,
            max_epochs=epoch_count,
            patience=epoch_count,
            stop_on="loss",
        )
