"""One object in one frame."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Detection:
    """`box` is left, top, width and height in the frame's pixels, and may reach outside the frame."""

    class_id: int
    name: str
    confidence: float
    box: tuple[float, float, float, float]
