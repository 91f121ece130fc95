"""Computing an iterator's next items in a background thread."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def iter_prefetched(items: Iterable[T], depth: int = 1) -> Iterator[T]:
    """Yield `items` in order, while a thread computes up to `depth` further ones. No item may be None."""
    iterator = iter(items)
    with ThreadPoolExecutor(1, "higgsjet-prefetch") as executor:
        futures = deque(executor.submit(next, iterator, None) for _ in range(depth))
        while True:
            item = futures.popleft().result()
            if item is None:
                return
            futures.append(executor.submit(next, iterator, None))
            yield item
