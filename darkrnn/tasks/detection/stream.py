"""Running a detector along a source."""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from darkrnn.data.live import Live
from darkrnn.data.prefetch import read_ahead
from darkrnn.data.sources import Frame, Source
from darkrnn.network import Carry
from darkrnn.tasks.detection.detector import Detector
from darkrnn.tasks.detection.tracker import Tracker


class Policy(NamedTuple):
    threshold: float = 0.25
    overlap: float = 0.45
    memory: bool = True
    track: bool = False


def detect_along(
    detector: Detector, source: Source, wanted: range | None, policy: Policy
) -> Generator[tuple[Frame, np.ndarray], None, None]:
    """State and tracks start afresh with each clip, and where the size of the frames changes."""
    state: Carry = {}
    shape: tuple[int, ...] = ()
    frames, tracker = source.frames(wanted), Tracker()
    with closing(frames), closing(frames if isinstance(source, Live) else read_ahead(frames)) as ready:
        for frame in ready:
            if frame.starts_clip or frame.image.shape != shape:
                state, shape = {}, frame.image.shape
                tracker.forget()
            arguments = frame.image, state if policy.memory else {}, policy.threshold, policy.overlap
            yield frame, detector.follow(*arguments, tracker) if policy.track else detector.find(*arguments)
