"""How much memory this process may still take."""

from __future__ import annotations

from pathlib import Path

import psutil

_GIB = 2**30
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _container_limits() -> list[int]:
    """The limits on this process's control groups and on their parents."""
    files = []
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controller, name = line.split(":", 2)
        if controller in ("", "memory"):  # Versions 2 and 1.
            limit = "memory.limit_in_bytes" if controller else "memory.max"
            group = Path(name.lstrip("/"))
            files += [_GROUPS / controller / g / limit for g in (group, *group.parents)]
    texts = (file.read_text().strip() for file in files if file.exists())
    return [int(text) for text in texts if text.isdecimal()]


def free() -> int:
    """Bytes left under the machine's memory, a container's limit and `ulimit`."""
    process = psutil.Process()
    used = process.memory_info()
    left = [min([psutil.virtual_memory().total, *_container_limits()]) - used.rss]
    if psutil.LINUX:
        caps = {psutil.RLIMIT_AS: used.vms, psutil.RLIMIT_DATA: used.data}
        for kind, taken in caps.items():
            if (cap := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                left.append(cap - taken)
    return max(int(min(left)), 0)


def require(job: str, needed_bytes: float, remedy: str) -> None:
    """Refuses a job before it takes more memory than is left."""
    if needed_bytes > (left := free()):
        raise MemoryError(
            f"{job} needs about {needed_bytes / _GIB:,.2f} GiB, and this process has "
            f"{left / _GIB:,.2f} GiB left. {remedy}"
        )
