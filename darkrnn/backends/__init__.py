"""Private. The few primitives that cost time: `reference` defines them, `cpu` and `cuda` make them fast."""

import logging

from darkrnn.backends.cuda.backend import CudaBackend
from darkrnn.backends.cuda.device import NoCupy
from darkrnn.backends.reference import Backend
from darkrnn.errors import DarkrnnError

log = logging.getLogger(__name__)

DEVICES = ("auto", "cpu", "gpu", "reference")


def select_backend(device: str, card: int = 0) -> Backend:
    if device not in DEVICES:
        raise DarkrnnError(f"unknown device {device!r}; choose one of {', '.join(DEVICES)}")
    if device == "reference":
        return Backend()
    if device != "cpu":
        try:
            return CudaBackend(card)
        except DarkrnnError as reason:
            if device == "gpu":
                raise
            if not isinstance(reason, NoCupy):
                log.info(f"Running on the CPU, since {reason}.")
    from darkrnn.backends.cpu.backend import CpuBackend  # Numba is slow to import

    return CpuBackend()
