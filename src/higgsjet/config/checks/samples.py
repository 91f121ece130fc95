"""Checks of the `samples` and `processes` sections."""

from higgsjet.config.checks.names import check_names, list_duplicates
from higgsjet.config.queries import UncheckedConfig
from higgsjet.processors.deduplication import MAX_GROUPS
from higgsjet.settings import describe_unknown_name
from higgsjet.simulation.samples import OWN_PROCESS, SAMPLES, get_sample
from higgsjet.simulation.user_commands import find_command_error

SIMULATED_ROLES = ("signal", "background", "minor")
"""The roles of the simulated samples that enter the yields."""
CROSS_SECTION_REMEDY = "give its cross_section, or set normalised: false for ROC curves without a significance"


def needs_cross_section(config: UncheckedConfig, sample: str) -> bool:
    """Return whether the rate of `sample` enters yields and significances, and the config gives no cross-section."""
    enters_yields = config.normalised and config.get_role(sample) in SIMULATED_ROLES
    return enters_yields and config.samples[sample].cross_section is None


def check_samples(config: UncheckedConfig) -> None:
    """Raise ValueError if a sample is invalid, or if the samples can't support the run's taggers and fits."""
    if not config.samples:
        raise ValueError("samples: give at least one")
    for name, sample in config.samples.items():
        _check_process_and_era(config, name)
        if not sample.files:
            _check_generated_sample(config, name)
        elif sample.generator:
            raise ValueError(f"samples.{name}: give either files or a generator, not both")
    _check_generators_are_distinct(config)
    _check_pythia_commands(config)
    if (config.taggers or config.eft or config.search) and not (config.has_fit or config.can_search_data):
        raise ValueError(
            "samples: for taggers and fits, one must have the role signal and one the role background; "
            "a search can take the role data in its place"
        )
    if config.eft:
        _check_signal_has_eft_weights(config)
    _check_pt_threshold(config)


def _check_process_and_era(config: UncheckedConfig, name: str) -> None:
    sample = config.samples[name]
    if sample.process:
        check_names(f"samples.{name}.process", "process", [sample.process], config.processes)
    if sample.era:
        check_names(f"samples.{name}.era", "era", [sample.era], config.era_names)
    elif len(config.eras) > 1:
        raise ValueError(f"samples.{name}: give its era, one of {', '.join(config.eras)}")
    if sample.role and name in config.processes:
        raise ValueError(f"samples.{name}: a process has that name, so give process: {name} instead of the role")
    if config.get_role(name) == "data" and sample.branching_ratio:
        raise ValueError(f"samples.{name}: collision data has no branching_ratio")
    if config.get_role(name) == "data" and (not sample.files or sample.cross_section or sample.k_factor != 1):
        raise ValueError(f"samples.{name}: collision data must have files, and no cross_section or k_factor")


def _check_generated_sample(config: UncheckedConfig, name: str) -> None:
    """Raise ValueError unless Pythia can simulate the sample `name`, which has no files."""
    sample = config.samples[name]
    if sample.labels:
        raise ValueError(f"samples.{name}: labels are for files with one labelled jet in each row")
    generator = sample.generator or name
    if generator == OWN_PROCESS:
        if not sample.pythia:
            raise ValueError(f"samples.{name}: generator: {OWN_PROCESS} needs the process's commands, under pythia")
    elif generator not in SAMPLES:
        remedy = f". For a process of your own, give generator: {OWN_PROCESS}" if sample.pythia else ""
        raise ValueError(f"samples: without files, {describe_unknown_name('sample', generator, SAMPLES)}{remedy}")
    incompatibility = get_sample(generator).find_incompatibility(config.selection)
    if incompatibility:
        raise ValueError(f"samples: {name} {incompatibility}")
    if get_sample(generator).has_arbitrary_rate:
        if needs_cross_section(config, name):
            raise ValueError(f"samples.{name}: the rate of {generator} is arbitrary: {CROSS_SECTION_REMEDY}")
    elif sample.cross_section:
        raise ValueError(f"samples.{name}.cross_section is for files; scale a simulation with k_factor")


def _check_generators_are_distinct(config: UncheckedConfig) -> None:
    duplicates = list_duplicates(
        (sample.generator or name, config.get_era(name), sample.pythia)
        for name, sample in config.samples.items()
        if not sample.files
    )
    if duplicates:
        generator, *_ = duplicates[0]
        raise ValueError(
            f"samples: two simulate {generator} in one era, which doubles its rate: keep one and increase its share"
        )


def _check_pythia_commands(config: UncheckedConfig) -> None:
    """Raise ValueError for an invalid command of the simulation, or of a sample without files."""
    commands_by_key = {
        f"samples.{name}.pythia": sample.pythia for name, sample in config.samples.items() if not sample.files
    }
    commands_by_key = {"simulation.pythia": config.simulation.pythia} | commands_by_key
    if not any(commands_by_key.values()):
        return
    from higgsjet.simulation.generator import read_command, start_pythia  # it is slow to import

    pythia = start_pythia([], seed=1)
    for key, commands in commands_by_key.items():
        for command in commands:
            error = find_command_error(command, pythia.settings)
            if error or not read_command(pythia, command):
                raise ValueError(f"{key}: {command!r}: {error or 'Pythia has no such setting, or no such value'}")


def _check_signal_has_eft_weights(config: UncheckedConfig) -> None:
    """Raise ValueError if no signal can have EFT weights. Those of a file are checked when it is opened."""
    signal_names = config.list_samples("signal")
    for name in signal_names:
        sample = config.samples[name]
        if sample.files or get_sample(sample.generator or name).has_eft_weights:
            return
    raise ValueError(f"eft: the signal {signal_names[0]} has no EFT weights: use ggh-bb, which has them")


def _check_pt_threshold(config: UncheckedConfig) -> None:
    min_pt = config.selection.jets.min_pt
    fraction = max(1, config.simulation.min_pt_hat_fraction)
    limit = config.simulation.energy / 3
    if min_pt * fraction > limit:
        factor_text = f" times simulation.min_pt_hat_fraction ({fraction:g})" if fraction > 1 else ""
        raise ValueError(
            f"selection.jets.min_pt ({min_pt:g} GeV){factor_text} "
            f"is more than a third of simulation.energy ({config.simulation.energy:g} GeV)"
        )


def check_processes(config: UncheckedConfig) -> None:
    """Raise ValueError for a repeated process name, a split of data, or too many data processes."""
    names = []
    for name, process in config.all_processes.items():
        names += [name, *process.split]
    duplicates = list_duplicates(names)
    if duplicates:
        raise ValueError(f"processes: two are named {duplicates[0]}")
    for name, process in config.processes.items():
        if process.split and process.role == "data":
            raise ValueError(f"processes.{name}: collision data can't be split by truth")
    data_process_count = len(config.data_processes)
    if data_process_count > MAX_GROUPS:
        raise ValueError(
            f"processes: there are {data_process_count} data processes, and the limit is {MAX_GROUPS}: "
            "give all samples of a data set the same process"
        )
