"""Boxes and captions on a frame."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

from darkrnn.tasks.detection.results import Detection

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_GOLDEN_TURN = 0.381966  # keeps the hues of neighbouring numbers apart


def colour_of(number: int) -> tuple[int, ...]:
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb((0.33 + number * _GOLDEN_TURN) % 1, 0.7, 1))


def draw(image: np.ndarray, detections: Sequence[Detection]) -> None:
    for detection in reversed(detections):
        name = (
            detection.name
            if detection.name.isascii() or int(cv2.__version__[0]) >= 5
            else f"class {detection.class_id}"
        )
        draw_box(image, detection.box, f"{name} {detection.confidence:.2f}", colour_of(detection.class_id))


def draw_box(image: np.ndarray, box: Sequence[float], caption: str, colour: tuple[int, ...]) -> None:
    height, width = image.shape[:2]
    thickness = max(round(min(height, width) / 250), 1)
    scale = max(min(height, width) / 1200, 0.4)
    left, right = (round(min(max(x, 0), width - 1)) for x in (box[0], box[0] + box[2]))
    top, bottom = (round(min(max(y, 0), height - 1)) for y in (box[1], box[1] + box[3]))
    cv2.rectangle(image, (left, top), (right, bottom), colour, thickness)
    if caption and min(height, width) >= 160:
        (across, down), below = cv2.getTextSize(caption, _FONT, scale, 1)
        left, top = max(min(left, width - across - 2), 0), max(top, down + below)
        cv2.rectangle(image, (left, top - down - below), (left + across + 2, top), colour, cv2.FILLED)
        cv2.putText(image, caption, (left + 1, top - below // 2 - 1), _FONT, scale, (0, 0, 0), 1, cv2.LINE_AA)
