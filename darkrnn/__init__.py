"""Darknet's way of working for networks that have memory. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING, Any

from darkrnn.errors import DarkrnnError

if TYPE_CHECKING:
    from darkrnn.model import Detection, Model, State, load

__all__ = ["DarkrnnError", "Detection", "Model", "State", "load"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'darkrnn' has no attribute {name!r}")
    from darkrnn import model  # only now, so that `darkrnn --help` need not wait for NumPy

    return getattr(model, name)
