"""Darknet's hand-written ascent on IoU and its kin. It is not their true gradient, but cfgs are tuned to it."""

import math
from typing import Any

from darkrnn import boxes
from darkrnn.backends.operands import Array


def iou_delta(predicted: Array, true: Array, kind: str, xp: Any) -> tuple[Array, Array]:
    """For (K, 4) boxes: the delta of x, y, w, h in fractions of the image, and the overlap that is reported."""
    centre, size, true_centre, true_size = predicted[:, :2], predicted[:, 2:], true[:, :2], true[:, 2:]
    low, high = centre - size / 2, centre + size / 2
    true_low, true_high = true_centre - true_size / 2, true_centre + true_size / 2
    inner = xp.minimum(high, true_high) - xp.maximum(low, true_low)  # Darknet does not clamp these sides at 0
    outer = xp.maximum(high, true_high) - xp.minimum(low, true_low)
    shared = inner.prod(axis=1, keepdims=True)
    enclosing = outer.prod(axis=1, keepdims=True)
    union = size.prod(axis=1, keepdims=True) + true_size.prod(axis=1, keepdims=True) - shared
    touching = (inner > 0).all(axis=1, keepdims=True) | (kind == "iou")

    def outward(bounds_inner: Array) -> Array:
        """The slope as one edge on each axis moves out; that edge bounds either the overlap or the enclosure."""
        dshared, denclosing = bounds_inner * inner[:, ::-1], ~bounds_inner * outer[:, ::-1]
        dunion = size[:, ::-1] - dshared
        slope = xp.where(touching & (union > 0), (union * dshared - shared * dunion) / union**2, 0)
        return slope + (enclosing * dunion - union * denclosing) / enclosing**2 if kind == "giou" else slope

    by_low, by_high = outward(low > true_low), outward(high < true_high)
    dcentre = by_high - by_low
    dsize = by_high + by_low
    overlap = boxes.iou(predicted, true, xp)
    if kind in ("diou", "ciou"):
        distance = ((true_centre - centre) ** 2).sum(1, keepdims=True)
        diagonal = (outer**2).sum(1, keepdims=True)
        by_low, by_high = (low < true_low) * outer, (high > true_high) * outer
        dcentre = dcentre + (2 * (true_centre - centre) * diagonal - 2 * distance * (by_high - by_low)) / diagonal**2
        dsize = dsize + distance * (by_high + by_low) / diagonal**2
    if kind == "ciou":
        angle = xp.arctan2(true_size[:, 0], true_size[:, 1]) - xp.arctan2(size[:, 0], size[:, 1])
        mismatch = 4 * angle**2 / math.pi**2
        pull = 8 * angle / math.pi**2 * mismatch / (1 - overlap + mismatch + 1e-6)
        dsize = dsize + xp.stack([pull * size[:, 1], -pull * size[:, 0]], axis=1)
    if kind == "giou":
        overlap = overlap - 1 + (boxes.area(predicted) + boxes.area(true)) / (1 + overlap) / enclosing[:, 0]
    return xp.concatenate([dcentre, dsize], axis=1), overlap
