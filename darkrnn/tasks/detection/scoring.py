"""Scoring a detector on labelled clips."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from darkrnn.data.clips import Clip
from darkrnn.tasks.detection.continuity import Continuity
from darkrnn.tasks.detection.detector import Detector
from darkrnn.tasks.detection.metrics import Scorer
from darkrnn.tasks.detection.stream import Policy, detect_along

SCORING = Policy(threshold=0.005)
WORKING_THRESHOLD = 0.25  # of precision, recall, flicker and identities


def score(
    detector: Detector, clips: Sequence[Clip], policy: Policy = SCORING,
    scorer: Scorer | None = None, continuity: Continuity | None = None,
) -> Scorer:  # fmt: skip
    """Every clip starts from fresh state."""
    scorer = scorer or Scorer()
    for clip in (clip for clip in clips if clip.labels):
        for found, labels in _labelled_results(detector, clip, policy):
            scorer.add(found, labels)
            if continuity:
                continuity.add(found, labels)
        if continuity:
            continuity.end_clip()
    return scorer


def _labelled_results(detector: Detector, clip: Clip, policy: Policy) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    wanted = [range(clip.numbers.start, max(clip.labels) + 1)]
    needs_the_past = policy.track or (policy.memory and detector.network.architecture.remembers)
    if not needs_the_past and clip.source.file_of(1):
        runs = [list(run) for _, run in groupby(enumerate(sorted(clip.labels)), lambda pair: pair[1] - pair[0])]
        wanted = [range(run[0][1], run[-1][1] + 1) for run in runs]
    for numbers in wanted:
        for frame, found in detect_along(detector, clip.source, numbers, policy):
            if frame.number in clip.labels:
                yield found, clip.labels[frame.number]


def figures(scorer: Scorer, kinds: list[int]) -> dict[str, Any]:
    """As in COCO, the means leave out classes that have no objects."""
    precisions = np.array([scorer.average_precisions(kind) for kind in kinds if scorer.objects[kind]])
    counts = scorer.counts(kinds, WORKING_THRESHOLD)
    return {
        "map50": float(precisions[:, 0].mean()) if len(precisions) else None,
        "map": float(precisions.mean()) if len(precisions) else None,
        "precision": counts.precision,
        "recall": counts.recall,
        "objects": counts.objects,
    }
