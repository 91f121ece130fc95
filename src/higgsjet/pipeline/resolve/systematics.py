"""The nuisance parameters of a config, under the names that histograms, workspaces and datacards have."""

from collections.abc import Iterable, Iterator

from higgsjet.config import Config
from higgsjet.config.systematics_section import Systematic, SystematicSource
from higgsjet.fits.core.systematics import SIDES, ProcessKey, Systematics


def _iter_sources(config: Config, systematic: Systematic) -> Iterator[tuple[ProcessKey, SystematicSource]]:
    """Yield each simulated era and process that `systematic` moves. A subprocess is moved with its process too."""
    for name, process in config.all_processes.items():
        for era in config.era_names:
            for subprocess in name, *process.split:
                source = systematic.get_source(era, name) or systematic.get_source(era, subprocess)
                if source and process.role != "data":
                    yield (era, subprocess), source


def resolve_rates(config: Config) -> dict[str, dict[ProcessKey, tuple[float, float]]]:
    """Return the factors up and down of each parameter that is a rate, by era and process."""
    rates: dict[str, dict[ProcessKey, tuple[float, float]]] = {}
    for name, systematic in config.systematics.items():
        for (era, process), source in _iter_sources(config, systematic):
            if source.rates:
                rates.setdefault(systematic.get_parameter_name(name, era), {})[era, process] = source.rates
    return rates


def list_rate_envelopes(config: Config) -> set[ProcessKey]:
    """Return each era and process whose rate is varied by an envelope that names it under `processes`."""
    return {
        key
        for systematic in config.systematics.values()
        if systematic.processes is not None and not systematic.preserve_rate
        for key, source in _iter_sources(config, systematic)
        if source.envelope
    }


def _resolve_parameter_names(config: Config) -> dict[str, dict[str, str]]:
    """Return the parameter of each entry of `systematics`, in each era that has samples and that it applies to."""
    used_eras = set(map(config.get_era, config.list_samples("signal", "background", "minor")))
    parameter_names = {}
    for name, systematic in config.systematics.items():
        eras = used_eras
        if systematic.samples:
            eras = set(map(config.get_era, systematic.samples))
        elif systematic.has_effect:
            eras = used_eras & {era for (era, _), _ in _iter_sources(config, systematic)}
        parameter_names[name] = {
            era: systematic.get_parameter_name(name, era) for era in config.era_names if era in eras
        }
    return parameter_names


def resolve_groups(config: Config) -> dict[str, str]:
    """Return the group in the uncertainty breakdown of each parameter that has one.

    By default, the parameters into which one entry of `systematics` is split form a group with its name.
    """
    groups: dict[str, str] = {}
    for name, names_by_era in _resolve_parameter_names(config).items():
        default_group = name if len(set(names_by_era.values())) > 1 else None
        group = config.systematics[name].group or default_group
        if group:
            groups |= dict.fromkeys(names_by_era.values(), group)
    return groups


def resolve_systematics(config: Config, filled_shapes: Iterable[str]) -> Systematics:
    """Return the nuisance parameters. `filled_shapes` name the variations that are computed from a sample's events."""
    shapes = list(filled_shapes)
    samples: dict[str, dict[str, str]] = {}
    mirrored = set()
    envelopes = {}
    for name, systematic in config.systematics.items():
        if any(source.envelope for source in systematic.sources):
            envelopes[name] = systematic.combine
        if systematic.samples:
            shapes.append(name)
            for nominal_sample, variation_samples in systematic.samples.items():
                for side, variation_sample in zip(SIDES, variation_samples, strict=False):
                    samples.setdefault(f"{name}_{side}", {})[nominal_sample] = variation_sample
            if systematic.is_one_sided and systematic.symmetrise:
                mirrored.add(name)
    parameter_names = {
        name: names for name, names in _resolve_parameter_names(config).items() if config.systematics[name].is_renamed
    }
    return Systematics(
        config.roles, tuple(shapes), envelopes, resolve_rates(config), samples, frozenset(mirrored), parameter_names
    )
