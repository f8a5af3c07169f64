"""Peak memory, on Linux. The peers' environment imports this too."""

from __future__ import annotations

from pathlib import Path


def peak_gib() -> float:
    # Not `getrusage`, whose figure starts at the parent process's peak.
    status = Path("/proc/self/status").read_text().split()
    return int(status[status.index("VmHWM:") + 1]) / 2**20
