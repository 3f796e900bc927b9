"""From a case to its arrays."""

from cachetools import LRUCache

from uqrecon.data.cache import SliceCache
from uqrecon.data.case import Case
from uqrecon.data.readers import open_scan
from uqrecon.data.scan import Scan, Volume


class LoadSliced:
    """Opens each case once, and reads its slices from the `cache` if they are there."""

    def __init__(self, cache: SliceCache | None = None) -> None:
        self.cache = cache
        self.scans: LRUCache[Case, Scan] = LRUCache(20_000)

    def scan(self, case: Case) -> Scan:
        if case not in self.scans:
            self.scans[case] = open_scan(case)
        return self.scans[case]

    def volume(self, case: Case, truth: bool = True) -> Volume:
        scan = self.scan(case)
        stacks = self.cache.stacks(case) if self.cache else None
        return Volume(scan, stacks) if stacks else Volume.of(scan, truth)
