"""A trial: the analysis on the first few files of each sample, at the luminosity of the data that is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isclose
from pathlib import Path

from higgsjet.config import Config
from higgsjet.config.analysis_sections import Era, SampleConfig
from higgsjet.errors import UserError
from higgsjet.models.settings import FILE_SET_KEYS
from higgsjet.processors.io.file_lists import expand_file_names
from higgsjet.results import Trial

COMPARABLE_TOLERANCE = 0.01
"""The relative difference in luminosity up to which a region's data counts as comparable with the simulation."""


@dataclass(frozen=True)
class TrialPlan:
    config: Config
    """The config with the files and the luminosities of the trial."""
    trial: Trial
    notes: list[str]


def _expand_samples(samples: Mapping[str, SampleConfig]) -> dict[str, list[str]]:
    """Return the distinct file names of each sample that has files."""
    return {
        name: list(dict.fromkeys(expand_file_names(sample.files, name)))
        for name, sample in samples.items()
        if sample.files
    }


def _limit_samples(
    samples: Mapping[str, SampleConfig], file_names: Mapping[str, Sequence[str]], max_files: int
) -> dict[str, SampleConfig]:
    limited_samples = dict(samples)
    for name, names in file_names.items():
        limited_samples[name] = samples[name].model_copy(update={"files": tuple(names[:max_files])})
    return limited_samples


def _estimate_read_fraction(file_lists: Sequence[Sequence[str]], max_files: int) -> float:
    """Return the fraction of the events of `file_lists` that are in the first `max_files` files of each list.

    No file is opened. The estimate is by size if all files are local, and otherwise by their number.
    """
    all_names = [name for names in file_lists for name in names]
    read_names = [name for names in file_lists for name in names[:max_files]]
    sizes = {name: Path(name).stat().st_size for name in all_names if Path(name).is_file()}
    if not all(map(sizes.get, all_names)):
        return len(read_names) / len(all_names)
    return sum(sizes[name] for name in read_names) / sum(sizes[name] for name in all_names)


def _estimate_data_fractions(
    config: Config, file_names: Mapping[str, Sequence[str]], max_files: int
) -> dict[str, dict[str, float]]:
    """Return the fraction of the data that is read, by region and then by era. The fitted regions come first."""
    fractions: dict[str, dict[str, float]] = {}
    fractions_by_samples: dict[tuple[str, ...], float] = {}
    for region in dict.fromkeys([*config.fitted_regions, *config.all_regions]):
        region_samples = [name for name in config.list_samples("data") if config.region_takes_sample(region, name)]
        for era in dict.fromkeys(map(config.get_era, region_samples)):
            samples = tuple(name for name in region_samples if config.get_era(name) == era)
            if samples not in fractions_by_samples:
                file_lists = [file_names[name] for name in samples]
                fractions_by_samples[samples] = _estimate_read_fraction(file_lists, max_files)
            fractions.setdefault(region, {})[era] = fractions_by_samples[samples]
    return fractions


def _scale_luminosities(config: Config, fractions: Mapping[str, float]) -> Config:
    """Return `config` with the luminosity of each era in `fractions` multiplied by its entry."""
    luminosities = {era: config.get_era_conditions(era).luminosity * fraction for era, fraction in fractions.items()}
    if not config.eras:
        return config.model_copy(update={"luminosity": luminosities.get(config.era_names[0], config.luminosity)})
    eras = dict(config.eras)
    for era, luminosity in luminosities.items():
        eras[era] = eras[era].apply_overrides(Era(luminosity=luminosity))
    return config.model_copy(update={"eras": eras})


def _compute_data_scales(
    config: Config, region_fractions: Mapping[str, Mapping[str, float]], era_fractions: Mapping[str, float]
) -> dict[str, float]:
    """Return the simulation's luminosity over the data's, for each region in which they differ."""
    luminosities = {era: config.get_era_conditions(era).luminosity for era in era_fractions}
    scales = {}
    for region, fractions in region_fractions.items():
        simulated_luminosity = sum(luminosities[era] * era_fractions[era] for era in fractions)
        data_luminosity = sum(luminosities[era] * fraction for era, fraction in fractions.items())
        if not isclose(simulated_luminosity, data_luminosity, rel_tol=COMPARABLE_TOLERANCE):
            scales[region] = simulated_luminosity / data_luminosity
    return scales


def _list_notes(config: Config, trial: Trial) -> list[str]:
    notes = [f"{trial.description}, and not a result: each simulated sample is normalised by the files that were read"]
    for era, fraction in trial.luminosity_fractions.items():
        if fraction < 1:
            subject = f"the data of {era}" if config.eras else "the data"
            notes.append(
                f"about {100 * fraction:.3g}% of {subject} was read, so the simulation is scaled to that fraction of "
                f"{config.get_era_conditions(era).luminosity:g} fb⁻¹"
            )
    for region, scale in trial.data_scales.items():
        notes.append(
            f"another fraction was read of the data in the region {region}: its control plots multiply the data by "
            f"{scale:.3g}, and in yields and fits it is not comparable with the simulation"
        )
    return notes


def plan_trial(config: Config, max_files: int) -> TrialPlan:
    """Return the trial of `config` on the first `max_files` files of each sample.

    An era's luminosity is scaled by the fraction that is read of the data of its first region with data.
    """
    if isinstance(max_files, bool) or not isinstance(max_files, int) or max_files < 1:
        raise UserError(f"max_files must be a positive integer, not {max_files!r}")
    file_names = _expand_samples(config.samples)
    if not file_names:
        raise UserError("--max-files has no effect, because every sample is simulated: use --events")
    region_fractions = _estimate_data_fractions(config, file_names, max_files)
    era_fractions: dict[str, float] = {}
    for fractions in region_fractions.values():
        for era, fraction in fractions.items():
            era_fractions.setdefault(era, fraction)
    trial = Trial(
        max_files=max_files,
        luminosity_fractions=era_fractions,
        data_scales=_compute_data_scales(config, region_fractions, era_fractions),
    )
    trial_config = config.model_copy(update={"samples": _limit_samples(config.samples, file_names, max_files)})
    hash_split = config.training.model_copy(update=dict.fromkeys(FILE_SET_KEYS, ()))  # the first files may all train
    trial_config = trial_config.model_copy(update={"training": hash_split})
    if config.robustness:
        others = {}
        for name, other in config.robustness.others.items():
            samples = _limit_samples(other.samples, _expand_samples(other.samples), max_files)
            others[name] = other.model_copy(update={"samples": samples})
        robustness = config.robustness.model_copy(update={"others": others})
        trial_config = trial_config.model_copy(update={"robustness": robustness})
    return TrialPlan(_scale_luminosities(trial_config, era_fractions), trial, _list_notes(config, trial))
