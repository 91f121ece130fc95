"""The optimiser of a training, with its schedule."""

from higgsjet.models.backend import keras
from higgsjet.models.settings import TrainingSettings
from higgsjet.models.taggers import BACKBONE_NAME

WARM_UP_FRACTION = 0.03
"""The fraction of all steps over which a scheduled learning rate rises to its peak."""
DEFAULT_LEARNING_RATE = 1e-3


def _build_single_optimizer(
    settings: TrainingSettings, steps_per_epoch: int, rate_factor: float = 1
) -> keras.optimizers.Optimizer:
    if settings.optimizer == "adadelta":
        # These are Zeiler's values (arXiv:1212.5701). Keras's default rate is a thousandth of his, and learns nothing.
        return keras.optimizers.Adadelta(rate_factor * (settings.learning_rate or 1.0), rho=0.95, epsilon=1e-6)
    learning_rate = rate_factor * (settings.learning_rate or DEFAULT_LEARNING_RATE)
    if settings.optimizer == "adam":
        return keras.optimizers.Adam(learning_rate)
    step_count = settings.max_epochs * steps_per_epoch
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, step_count, warmup_target=learning_rate, warmup_steps=round(WARM_UP_FRACTION * step_count)
    )
    weight_decay = settings.weight_decay
    if settings.optimizer == "muon":
        return keras.optimizers.Muon(schedule, weight_decay=weight_decay, adam_weight_decay=weight_decay)
    return keras.optimizers.AdamW(schedule, weight_decay)


def build_optimizer(model: keras.Model, settings: TrainingSettings, steps_per_epoch: int) -> keras.optimizers.Optimizer:
    """Return the optimiser of `model`. A pretrained backbone gets a lower learning rate than the new layers."""
    optimizer = _build_single_optimizer(settings, steps_per_epoch)
    transformer = settings.transformer
    if not transformer.pretrained or transformer.freeze:
        return optimizer
    backbone_optimizer = _build_single_optimizer(settings, steps_per_epoch, transformer.pretrained_rate_factor)
    backbone_weight_ids = set(map(id, model.get_layer(BACKBONE_NAME).trainable_weights))
    return keras.optimizers.MultiOptimizer(
        lambda weight: backbone_optimizer if id(weight) in backbone_weight_ids else optimizer
    )
