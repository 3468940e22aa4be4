"""Private. The few primitives that cost time: `reference` defines them, `cpu` makes them fast."""

from darkrnn.backends.reference import Backend
from darkrnn.errors import DarkrnnError

DEVICES = ("auto", "cpu", "gpu", "reference")


def select_backend(device: str) -> Backend:
    if device == "reference":
        return Backend()
    if device in ("auto", "cpu"):
        from darkrnn.backends.cpu.backend import CpuBackend  # Numba is slow to import

        return CpuBackend()
    if device == "gpu":
        raise DarkrnnError("this version of darkrnn has no GPU backend; use the device cpu")
    raise DarkrnnError(f"unknown device {device!r}; choose one of {', '.join(DEVICES)}")
