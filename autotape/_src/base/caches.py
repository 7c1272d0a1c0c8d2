"""Bounded caches. They take no lock, so a signal handler or a forked child can always use them."""

import functools
import math
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from autotape._src.base.collector import untrack, untracked_reference


class Cache:
    """What `clear_all` empties."""

    def __init__(self) -> None:
        all_caches.append(self)

    def clear(self) -> None:
        raise NotImplementedError


all_caches: list[Cache] = []


def clear_all() -> None:
    for cache in all_caches:
        cache.clear()


class _Entry:
    __slots__ = ("last_used", "value", "weight")

    def __init__(self, value: Any, weight: int, last_used: int) -> None:
        self.value = value
        self.weight = weight
        self.last_used = last_used


class WeightedCache(Cache):
    """Keeps the most recently used values, up to a total weight. A hit compares its key once, for keys are long."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity
        self.weight = 0
        self._entries: dict[Hashable, _Entry] = {}
        self._clock = 0

    def get(self, key: Hashable) -> Any:
        entry = self._entries.get(key)
        if entry is None:
            return None
        self._clock += 1
        entry.last_used = self._clock
        return entry.value

    def put(self, key: Hashable, value: Any, weight: int) -> None:
        if (replaced := self._entries.pop(key, None)) is not None:
            self.weight -= replaced.weight
        if self.weight + weight > self.capacity:
            self._shrink(self.capacity * 3 // 4 - weight)
        self._clock += 1
        self._entries[key] = _Entry(value, weight, self._clock)
        self.weight += weight

    def discard(self, is_unwanted: Callable[[Any], bool]) -> None:
        """Drop the entries whose keys meet a condition."""
        self._entries = {key: entry for key, entry in self._entries.copy().items() if not is_unwanted(key)}
        self.weight = sum([entry.weight for entry in self._entries.copy().values()])

    def values(self) -> list[Any]:
        return [entry.value for entry in self._entries.copy().values()]

    def clear(self) -> None:
        self._entries, self.weight = {}, 0

    def _shrink(self, target: int) -> None:
        kept, weight = {}, 0
        for key, entry in sorted(self._entries.copy().items(), key=lambda item: -item[1].last_used):
            if weight + entry.weight > target:
                break
            kept[key] = entry
            weight += entry.weight
        self._entries, self.weight = kept, weight


# Their product fits a C integer, and sends digests that are close to places that are not.
_FOLDED, _SCATTERING = 2**31 - 1, 2_654_435_761


class Shortlist(Cache):
    """Stands before a cache whose keys cost too much to build. It goes by a digest, so callers verify what it gives."""

    def __init__(self, size: int) -> None:
        """`size` is a power of 2."""
        super().__init__()
        self._items: list[Any] = [None] * size
        self._mask = size - 2  # each digest has a pair of places

    def get(self, digest: int, is_second_try: bool) -> Any:
        return self._items[self._place_of(digest) + is_second_try]

    def put(self, digest: int, item: Any) -> None:
        place = self._place_of(digest)
        self._items[place + 1], self._items[place] = self._items[place], item

    def _place_of(self, digest: int) -> int:
        return (((digest ^ (digest >> 30)) & _FOLDED) * _SCATTERING >> 24) & self._mask

    def clear(self) -> None:
        self._items = [None] * len(self._items)


class Interner(Cache):
    """Gives equal keys the same object for as long as anything holds it, so that it can be compared by identity.

    `recent` is the fast way in: a plain dict that callers look in first. Emptying it loses no identity.
    """

    def __init__(self, capacity: int, shortlisted: int = 2) -> None:
        super().__init__()
        self.shortlist = Shortlist(shortlisted)  # for callers that cannot afford even a key
        self.recent: dict[Hashable, Any] = {}
        self._capacity = capacity
        self._alive: dict[Hashable, weakref.ref[Any]] = {}
        self._forget = self._alive.pop

    def intern(self, key: Hashable, make: Callable[[], Any]) -> Any:
        known = self._alive.get(key)
        value = None if known is None else known()
        if value is None:
            made = make()
            # A callback written in Python would swallow what a signal handler raises during it.
            forget = functools.partial(self._forget, key)
            # Keys are held from here, and this from `all_caches`, so the collector could free neither.
            untrack(forget)
            untrack(forget.args)
            if type(key) is tuple:
                untrack(key)
            reference = weakref.ref(made, forget)
            value = self._alive.setdefault(key, reference)()
            if value is None:
                value, self._alive[key] = made, reference
        if len(self.recent) >= self._capacity:
            self.recent.clear()
        self.recent[key] = value
        return value

    def clear(self) -> None:
        self.recent.clear()


_MOST_COUNTED = 10_000
# A key is admitted at its third sighting if those come close together, and at its ninth if they come by chance.
_CLOSE, _SCORE_IF_CLOSE, _SCORE_TO_ADMIT = 8, 4, 9


class RepeatFilter(Cache):
    """Keeps long programs that may never come again out of a cache. It counts them by their hashes alone."""

    def __init__(self, shortest: int = 40, trusted: float = math.inf) -> None:
        """Programs below the `shortest` length are let in at first sight, up to a `trusted` number of them.

        More than that means that shapes keep changing. A length of 0 is always let in.
        """
        super().__init__()
        self._shortest = shortest
        self._trusted = self._still_trusted = trusted
        self._counts: dict[int, tuple[int, int]] = {}  # a score, and the time of the latest sighting
        self._clock = 0

    def admits(self, key: Hashable, length: int) -> bool:
        if not length or (length < self._shortest and self._still_trusted > 0):
            self._still_trusted -= 1
            return True
        if len(self._counts) >= _MOST_COUNTED:
            self._counts.clear()
        digest = hash(key)
        self._clock += 1
        score, latest = self._counts.get(digest, (0, -_CLOSE))
        score += _SCORE_IF_CLOSE if self._clock - latest <= _CLOSE else 1
        self._counts[digest] = score, self._clock
        return score >= _SCORE_TO_ADMIT

    def clear(self) -> None:
        self._counts.clear()
        self._still_trusted = self._trusted


class WeakMap:
    """A map whose entries go when their keys do. Unlike `WeakKeyDictionary` it runs no Python when a key dies."""

    __slots__ = ("_entries", "_forget")

    def __init__(self) -> None:
        self._entries: dict[weakref.ref[Any], Any] = {}
        self._forget = self._entries.pop

    def get(self, key: Any) -> Any:
        return self._entries.get(untracked_reference(key)) if self._entries else None

    def put(self, key: Any, value: Any) -> None:
        self._entries[weakref.ref(key, self._forget)] = value

    def live_keys(self) -> list[Any]:
        return [key for key in [reference() for reference in list(self._entries)] if key is not None]

    def __del__(self) -> None:
        # The keys' callbacks hold the dict, which would otherwise wait for the garbage collector.
        self._entries.clear()
