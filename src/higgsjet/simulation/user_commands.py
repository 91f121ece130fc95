"""The Pythia commands of a config: their validation, and their effect on a built-in sample."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from higgsjet.lazy_imports import pythia8
from higgsjet.simulation.samples import Sample

COMMAND_PATTERN = re.compile(r"\s*([^\s=]+)[\s=]*(\S*)")
"""Matches the name of a setting and the first word of its value."""
PARTICLE_PROPERTY_PATTERN = re.compile(r"-?(\d+):(?:\d+:)?(\w+)")
"""Matches a lower-case name such as 25:m0, or 25:3:onmode for one decay channel."""
DECAY_SWITCH_PATTERN = re.compile(r"onmode|(on|off)(pos|neg)?if(any|all|match)")
NUMERIC_PROPERTIES = ("m0", "mwidth", "mmin", "mmax", "tau0", "bratio")
FLAG_VALUES = ("on", "off", "true", "false", "yes", "no", "1", "0")
RESERVED_SETTINGS = {
    "random:": "the seed is the config's seed",
    "beams:ecm": "set simulation.energy",
    "beams:frametype": "set simulation.energy, or give a Les Houches file under files",
    "beams:lhef": "give that file under files",
    "partonshowers:model": "set simulation.shower",
    "phasespace:bias2selection": "its weights would change the cross-section",
    "merging:": "merging needs a Les Houches file under files",
    "slha:file": "the stored events would not follow an edit of that file, so give its values as commands",
    "include": "the stored events would not follow an edit of that file, so list its commands",
    "init:plugins": "it would load a library",
}
"""The lower-case beginnings of the names that a simulated sample can't set, each with the reason."""


def split_command(command: str) -> tuple[str, str]:
    """Return the name that `command` sets and the first word of its value, in lower case as Pythia compares them."""
    match = COMMAND_PATTERN.match(command.lower())
    return (re.sub(":+", ":", match[1]), match[2]) if match else ("", "")


def has_setting(commands: Iterable[str], *prefixes: str) -> bool:
    """Return whether any of `commands` sets a name that starts with one of the lower-case `prefixes`."""
    return any(split_command(command)[0].startswith(prefixes) for command in commands)


def _is_non_negative_number(text: str) -> bool:
    try:
        return 0 <= float(text) < math.inf
    except ValueError:
        return False


def find_command_error(command: str, settings: pythia8.Settings) -> str | None:
    """Return why a simulated sample can't have `command`, although Pythia would read it, or None."""
    name, value = split_command(command)
    if "\n" in command.strip():
        return "give each line as a command of its own"
    for prefix, reason in RESERVED_SETTINGS.items():
        if name.startswith(prefix):
            return f"it can't be set: {reason}"
    # Pythia reads any other text as off, or as 0.
    if settings.isFlag(name) and value not in FLAG_VALUES:
        return "expected on or off"
    particle_property = PARTICLE_PROPERTY_PATTERN.fullmatch(name)
    if particle_property and particle_property[2] in NUMERIC_PROPERTIES and not _is_non_negative_number(value):
        return "expected a number that is not negative"
    return None


def list_reopening_commands(sample: Sample, commands: Sequence[str]) -> list[str]:
    """Return the commands that allow every decay of the sample's resonance, and of those that `commands` restrict."""
    pdg_ids = [sample.resonance_id] if sample.resonance_id else []
    for command in commands:
        match = PARTICLE_PROPERTY_PATTERN.fullmatch(split_command(command)[0])
        if match and DECAY_SWITCH_PATTERN.fullmatch(match[2]):
            pdg_ids.append(int(match[1]))
    return [f"{pdg_id}:onMode = on" for pdg_id in dict.fromkeys(pdg_ids)]


def modify_sample(sample: Sample, commands: Sequence[str]) -> Sample:
    """Return `sample` for generation with further `commands`, without the assumptions that these may break."""
    if not commands:
        return sample
    # The enhancement of g → bb̄ is made with one of these settings.
    sets_gluon_splitting = any("gluontoquark" in split_command(command)[0] for command in commands)
    return replace(sample, is_modified=True, can_enhance_bb=not sets_gluon_splitting)
