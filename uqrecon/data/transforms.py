"""Volume to slices. These transforms work on a batch: a dict that names its (case, slice) pairs."""

from collections.abc import Sequence

from cachetools import LRUCache

from uqrecon.data.cache import SliceCache
from uqrecon.data.case import Case
from uqrecon.data.readers import open_scan
from uqrecon.data.scan import Batch, Scan, Volume, read_batch


class LoadSliced:
    """Reads the batch's `slices`, a list of (case, index), as tensors in the file's units.

    It adds `scan` (the first slice's), and `image`, `sinogram` or `kspace`.
    """

    def __init__(self, cache: SliceCache | None = None, truth: bool = True) -> None:
        self.cache, self.truth = cache, truth
        self.scans: LRUCache[Case, Scan] = LRUCache(20_000)
        self.decoded: dict[Case, Volume] = {}

    def scan(self, case: Case) -> Scan:
        if case not in self.scans:
            self.scans[case] = open_scan(case)
        return self.scans[case]

    def volume(self, case: Case) -> Volume:
        """From the cache, or else decoded and kept until the next case."""
        scan = self.scan(case)
        if self.cache and (stacks := self.cache.stacks(case)):
            return Volume(scan, stacks)
        if case not in self.decoded:
            self.decoded.clear()
            self.decoded[case] = Volume.of(scan, self.truth)
        return self.decoded[case]

    def __call__(self, data: Batch) -> Batch:
        slices: Sequence[tuple[Case, int]] = data["slices"]
        volumes = {case: self.volume(case) for case in dict.fromkeys(case for case, _ in slices)}
        return data | read_batch([(volumes[case], index) for case, index in slices])
