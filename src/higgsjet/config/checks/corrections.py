"""Checks of the `corrections` and `systematics` sections."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import combinations
from pathlib import Path

from higgsjet.config.checks.names import check_names
from higgsjet.config.queries import UncheckedConfig
from higgsjet.processors.columns.names import RESERVED, is_score
from higgsjet.processors.corrections.envelope_members import EnvelopeMember
from higgsjet.processors.corrections.event_weights import identify_values
from higgsjet.processors.corrections.settings import DIRECTIONS, JET_VARIATIONS, Corrections, Factor


def check_corrections(config: UncheckedConfig) -> None:
    """Raise ValueError if the corrections of an era are incomplete, or if two variations have the same name."""
    data_eras = set(map(config.get_era, config.list_samples("data")))
    for era in config.era_names:
        corrections = config.get_era_conditions(era).corrections
        key = f"eras.{era}.corrections" if config.eras else "corrections"
        _check_jet_corrections(key, corrections, has_data=era in data_eras)
        for name, weight in corrections.weights.items():
            check_names(f"{key}.weights.{name}", "sample", set(weight.samples or ()), config.samples)
            if name in JET_VARIATIONS:
                raise ValueError(f"{key}.weights: the name {name} is taken by a variation of the jets")
        # A systematic may be named jes, the first of JET_VARIATIONS, and replace energy_error. The others are
        # smearings, which are identified by their names.
        reserved_names = {*corrections.shifts, *corrections.weights, *JET_VARIATIONS[1:]}
        for name, systematic in config.systematics.items():
            if name in reserved_names and systematic.has_effect:
                raise ValueError(f"systematics.{name}: the name is taken by a variation of the corrections section")


def _check_jet_corrections(key: str, corrections: Corrections, has_data: bool) -> None:
    for name, jet_corrections in (
        ("jets", corrections.jets),
        ("small_jets", corrections.small_jets),
        ("subjets", corrections.subjets),
    ):
        if not jet_corrections:
            continue
        try:
            jet_corrections.check_consistency(has_data)
        except ValueError as error:
            raise ValueError(f"{key}.{name}: {error}") from None


def check_systematics(config: UncheckedConfig) -> None:
    """Raise ValueError if a systematic refers to an unknown process or era, or repeats another weight."""
    simulated_processes = [name for name, process in config.all_processes.items() if process.role != "data"]
    subprocesses = [name for process in config.processes.values() for name in process.split]
    for name, systematic in config.systematics.items():
        key = f"systematics.{name}"
        processes = systematic.processes or ()
        is_rate = all(source.kinds in ([], ["rate"]) for source in systematic.sources)
        for process in processes:
            if process in subprocesses and not is_rate:
                raise ValueError(f"{key}: only a rate can apply to {process} alone: name its whole process")
        check_names(f"{key}.processes", "simulated process", processes, [*simulated_processes, *subprocesses])
        check_names(f"{key}.eras", "era", systematic.eras or (), config.era_names)
        check_names(f"{key}.by_era", "era", systematic.by_era, systematic.eras or config.era_names)
        if systematic.preserve_rate:
            for source in systematic.sources:
                _check_members_are_branches(config, name, systematic.build_members(source).values())
    for sample in config.samples:
        _check_shared_nominal_values(config.get_weights(sample))


def _check_members_are_branches(config: UncheckedConfig, name: str, members: Iterable[EnvelopeMember]) -> None:
    """Reject columns that exist only for selected candidates, because `preserve_rate` sums over all events."""
    computed_columns = {*RESERVED, *config.functions, *config.onnx, *config.columns, *config.candidates}
    for member in members:
        for column in member.list_columns():
            if column in computed_columns or is_score(column):
                raise ValueError(
                    f"systematics.{name}.preserve_rate needs branches of the event, and {column} is not one"
                )


def _check_shared_nominal_values(factors: Mapping[str, Factor]) -> None:
    """Reject two factors with the same nominal values, unless they are distinct sources of one scale factor."""
    for (first_name, first), (second_name, second) in combinations(factors.items(), 2):
        nominal = identify_values(first)
        are_separate = first.regions and second.regions and set(first.regions).isdisjoint(second.regions)
        if nominal != identify_values(second) or are_separate:
            continue
        subject = f"weights: {first_name} and {second_name}"
        if _identify_variations(first) == _identify_variations(second):
            raise ValueError(f"{subject} are the same weight")
        if Path(first.file).resolve() != Path(second.file).resolve():
            raise ValueError(
                f"{subject} read {first.name} with the same nominal inputs from {first.file} and {second.file}: "
                "use one file for one scale factor, or rename one of two different corrections"
            )
        if isinstance(nominal, float) and nominal != 1:
            raise ValueError(
                f"{subject} both have the nominal value {nominal:g}, which may be one scale factor or two: "
                f"put the whole nominal factor in {first_name}, and give {second_name} as [1, up, down] relative to it"
            )


def _identify_variations(factor: Factor) -> set[Hashable]:
    """Return identifiers of the up and down values of `factor`, which are equal for equal definitions."""
    return {identify_values(factor, direction) for direction in DIRECTIONS.values()} if factor.varies else set()
