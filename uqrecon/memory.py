"""Refuses work that can't fit in memory, before it starts."""

from pathlib import Path

import psutil

from uqrecon.errors import MORE_MEMORY, InputError


def group_limit() -> float:
    """What a container or a cluster's scheduler allows this process."""
    limits, membership = [float("inf")], Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers in ("", "memory"):
            group, file = Path(controllers, name.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
            found = (Path("/sys/fs/cgroup", folder, file) for folder in (group, *group.parents))
            limits += [int(text) for path in found if path.exists() and (text := path.read_text().strip()).isdigit()]
    return min(limits)


def capacity() -> float:
    """The most bytes that this process could have."""
    own = psutil.Process().rlimit(psutil.RLIMIT_AS)[0] if psutil.LINUX else -1
    machine = psutil.virtual_memory().total
    return float(min(machine, group_limit(), own if own > 0 else machine))


def require(needed: float) -> None:
    if needed > 2**28 and needed > (room := capacity()):
        raise InputError(
            f"needs about {needed / 1e9:.1f} GB of memory, and there are {room / 1e9:.1f} GB. {MORE_MEMORY}"
        )
