"""A process's peak resident memory. Run as a script, it wraps a darkrnn command and writes the figure to a file."""

import resource
import sys
from pathlib import Path


def peak_mib() -> float:
    """On Linux, `ru_maxrss` would start from the parent's peak."""
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


if __name__ == "__main__":
    from darkrnn.cli import main

    main(sys.argv[2:], standalone_mode=False)
    Path(sys.argv[1]).write_text(f"{peak_mib():.0f}")
