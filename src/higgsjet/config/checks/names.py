"""Checks of lists of names, which the other checks share."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from typing import TypeVar

from higgsjet.settings import describe_unknown_name

T = TypeVar("T", bound=Hashable)


def check_names(key: str, category: str, names: Iterable[str], valid_names: Collection[str]) -> None:
    """Raise ValueError if the setting `key` has a name twice, or one that is not in `valid_names`.

    `category` says in the message what the names refer to, such as "era".
    """
    for name, count in Counter(list(names)).items():  # Counter would read the values of a mapping as counts
        if name not in valid_names:
            raise ValueError(f"{key}: {describe_unknown_name(category, name, valid_names)}")
        if count > 1:
            raise ValueError(f"{key}: {name} is listed twice")


def list_duplicates(items: Iterable[T]) -> list[T]:
    """Return the items that occur more than once, in the order of their first occurrence."""
    return [item for item, count in Counter(items).items() if count > 1]
