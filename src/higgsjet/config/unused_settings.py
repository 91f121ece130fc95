"""Settings that differ from their default although the rest of the config makes them irrelevant.

A default value never counts, because `higgsjet init` prints every key.
"""

from collections.abc import Iterator
from typing import NamedTuple

from higgsjet.config.schema import Config
from higgsjet.models.settings import ScheduledSettings
from higgsjet.settings import Settings

SHARED_SCHEDULE_KEYS = (
    "optimizer",
    "weight_decay",
    "learning_rate",
    "batch_size",
    "min_steps",
    "max_epochs",
    "stop_on",
    "patience",
)
DECIDING_KEYS = {
    "events": ("samples", "taggers", "robustness"),
    "luminosity": ("eras",),
    "samples": ("normalised",),
    "training": ("taggers",),
}
"""For a top-level key, the other top-level keys that decide whether its settings have an effect."""


class UnusedSetting(NamedTuple):
    """A setting with a non-default value, and the reason why it has no effect."""

    path: tuple[str, ...]
    """The keys from the top level down to the setting."""
    value: object
    reason: str

    def format_message(self) -> str:
        return f"{'.'.join(self.path)}: {self.value} has no effect, because {self.reason}: remove it"


def _list_non_default(
    settings: Settings, path: tuple[str, ...], keys: tuple[str, ...], reason: str
) -> list[UnusedSetting]:
    """Return those `keys` of the section `settings`, which lies at `path`, that differ from their default."""
    return [UnusedSetting((*path, key), getattr(settings, key), reason) for key in keys if not settings.is_default(key)]


def uses_event_count(config: Config) -> bool:
    """Return whether a run simulates any sample, and so reads `events`."""
    samples = [
        sample
        for name, sample in config.samples.items()
        if config.reweighted_networks or config.get_role(name) != "training"
    ]
    for alternative in config.alternative_samples.values():
        samples.extend(alternative.samples.values())
    return any(not sample.files for sample in samples)


def _find_unused_in_samples(config: Config) -> Iterator[UnusedSetting]:
    if not uses_event_count(config):
        yield from _list_non_default(config, (), ("events",), "no sample is simulated and files are read in full")
    for name, sample in config.samples.items():
        path = ("samples", name)
        if sample.files:
            yield from _list_non_default(sample, path, ("share",), "files are read in full")
        if not config.normalised:
            yield from _list_non_default(sample, path, ("cross_section", "k_factor"), "normalised is false")
    for set_name, alternative in config.alternative_samples.items():
        for name, sample in alternative.samples.items():
            if sample.files:
                path_in_others = ("robustness", "others", set_name, "samples", name)
                yield from _list_non_default(sample, path_in_others, ("share",), "files are read in full")


def _find_unused_in_analysis(config: Config) -> Iterator[UnusedSetting]:
    if config.eras and all(era.luminosity for era in config.eras.values()):
        yield from _list_non_default(config, (), ("luminosity",), "every era has its own")
    for name, region in config.regions.items():
        if region.role == "validation":
            yield from _list_non_default(region, ("regions", name), ("pt_edges",), "a validation region is not fitted")
    for name, column in config.decorrelated.items():
        if column.coefficients:
            yield from _list_non_default(
                column, ("decorrelated", name), ("efficiency", "order"), "coefficients are given"
            )


def _find_unused_in_training(config: Config) -> Iterator[UnusedSetting]:
    training = config.training
    sections = [network.section for network in config.networks.values()]
    if sections and all(section and isinstance(getattr(training, section), ScheduledSettings) for section in sections):
        reason = f"every network has its own schedule, as in training.{sections[0]}"
        yield from _list_non_default(training, ("training",), SHARED_SCHEDULE_KEYS, reason)
    elif training.optimizer not in ("adamw", "muon"):
        reason = f"the optimizer is {training.optimizer}"
        yield from _list_non_default(training, ("training",), ("weight_decay",), reason)


def _find_unused_in_search(config: Config) -> Iterator[UnusedSetting]:
    search = config.search
    if not search:
        return
    reason = f"search.method is {search.method}"
    pass_fail_keys = tuple(type(search.pass_fail).model_fields)
    if search.method == "bands":
        yield from _list_non_default(search.pass_fail, ("search", "pass_fail"), pass_fail_keys, reason)
    else:
        yield from _list_non_default(search, ("search",), ("efficiencies", "ridge_stretch"), reason)


def find_unused_settings(config: Config) -> list[UnusedSetting]:
    """Return each setting of `config` that has a non-default value and no effect on a run."""
    finders = _find_unused_in_samples, _find_unused_in_analysis, _find_unused_in_training, _find_unused_in_search
    return [setting for find_unused in finders for setting in find_unused(config)]
