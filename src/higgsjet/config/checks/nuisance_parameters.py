"""Checks of the systematics from other samples, and of the names of nuisance parameters."""

from higgsjet.config.checks.names import check_names
from higgsjet.config.checks.samples import SIMULATED_ROLES
from higgsjet.config.queries import UncheckedConfig
from higgsjet.settings import suggest_name


def check_variation_samples(config: UncheckedConfig) -> None:
    """Raise ValueError unless each sample with the role variation replaces samples of one process in its own era."""
    replaced_samples: dict[str, set[frozenset[str]]] = {name: set() for name in config.list_samples("variation")}
    for name, systematic in config.systematics.items():
        key = f"systematics.{name}.samples"
        replacements = systematic.samples or {}
        check_names(key, "simulated sample", replacements, config.list_samples(*SIMULATED_ROLES))
        for nominal_sample, variation_samples in replacements.items():
            check_names(f"{key}.{nominal_sample}", "sample", variation_samples, config.samples)
            for side_index, sample in enumerate(variation_samples):
                _check_replacement(config, key, nominal_sample, sample)
                replaced_samples[sample].add(
                    frozenset(other for other, sides in replacements.items() if sides[side_index] == sample)
                )
    for sample, sample_sets in replaced_samples.items():
        if not sample_sets:
            raise ValueError(f"samples.{sample}: it has the role variation, and no systematic names it under samples")
        if len(sample_sets) > 1:
            raise ValueError(f"samples.{sample}: it must replace the same samples in every systematic that names it")


def _check_replacement(config: UncheckedConfig, key: str, nominal_sample: str, sample: str) -> None:
    if config.get_role(sample) != "variation":
        raise ValueError(f"{key}: give {sample} the role variation, which keeps it out of the nominal histograms")
    if config.get_era(sample) != config.get_era(nominal_sample):
        raise ValueError(
            f"{key}: {sample} of the era {config.get_era(sample)} can't replace {nominal_sample} of the era "
            f"{config.get_era(nominal_sample)}"
        )
    if config.get_process(sample) != config.get_process(nominal_sample):
        raise ValueError(
            f"{key}: {sample} replaces samples of both {config.get_process(sample)} and "
            f"{config.get_process(nominal_sample)}: give each process its own"
        )


def _list_correction_variations(config: UncheckedConfig) -> list[str]:
    names = []
    for era in config.era_names:
        corrections = config.get_era_conditions(era).corrections
        names += [*corrections.shifts, *corrections.smearings]
        names += [name for name, weight in corrections.weights.items() if weight.varies]
    return list(dict.fromkeys(names))


def check_parameter_names(config: UncheckedConfig) -> None:
    """Raise ValueError if an entry has nothing to vary, or if two variations would be one nuisance parameter."""
    correction_variations = _list_correction_variations(config)
    sources_by_parameter = {name: name for name in correction_variations if name not in config.systematics}
    for name, systematic in config.systematics.items():
        key = f"systematics.{name}"
        if not systematic.has_effect and name not in correction_variations:
            raise ValueError(
                f"{key}: give its effect, such as a rate or a weight: the corrections section has no variation of that "
                f"name{suggest_name(name, correction_variations)}"
            )
        if isinstance(systematic.name, dict):
            check_names(f"{key}.name", "era", systematic.name, systematic.eras or config.era_names)
        for era in systematic.eras or config.era_names:
            parameter = systematic.get_parameter_name(name, era)
            other_name = sources_by_parameter.setdefault(parameter, name)
            if other_name != name:
                raise ValueError(f"{key}: {other_name} has a nuisance parameter named {parameter} too")
