"""Scoring a detector on labelled clips."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from darkrnn.data.clips import Clip
from darkrnn.data.sources import Frame
from darkrnn.tasks.detection.detector import Detector
from darkrnn.tasks.detection.metrics import Scorer
from darkrnn.tasks.detection.stream import Policy, detect_along
from darkrnn.tasks.report import Report
from darkrnn.text import table

SCORING = Policy(threshold=0.005)
_WORKING_THRESHOLD = 0.25  # of precision and recall
_MOST_CURVES = 12


def labelled_results(
    detector: Detector, clips: Sequence[Clip], policy: Policy
) -> Iterator[tuple[Frame, np.ndarray, np.ndarray]]:
    """Each labelled frame, with what was found in it and its labels. Every clip starts from fresh state."""
    for clip in clips:
        if not clip.labels:
            continue
        wanted = [range(clip.numbers.start, max(clip.labels) + 1)]
        if not (policy.memory and detector.network.architecture.remembers) and clip.source.file_of(1):
            runs = [list(run) for _, run in groupby(enumerate(sorted(clip.labels)), lambda pair: pair[1] - pair[0])]
            wanted = [range(run[0][1], run[-1][1] + 1) for run in runs]
        for numbers in wanted:
            for frame, found in detect_along(detector, clip.source, numbers, policy):
                if frame.number in clip.labels:
                    yield frame, found, clip.labels[frame.number]


def score(detector: Detector, clips: Sequence[Clip], policy: Policy = SCORING, scorer: Scorer | None = None) -> Scorer:
    scorer = scorer or Scorer()
    for _, found, labels in labelled_results(detector, clips, policy):
        scorer.add(found, labels)
    return scorer


def figures(scorer: Scorer, kinds: list[int]) -> dict[str, Any]:
    """As in COCO, the means leave out classes that have no objects."""
    precisions = np.array([scorer.average_precisions(kind) for kind in kinds if scorer.objects[kind]])
    counts = scorer.counts(kinds, _WORKING_THRESHOLD)
    return {
        "map50": float(precisions[:, 0].mean()) if len(precisions) else None,
        "map": float(precisions.mean()) if len(precisions) else None,
        "precision": counts.precision,
        "recall": counts.recall,
        "objects": counts.objects,
    }


def report(scorer: Scorer, names: Sequence[str]) -> Report:
    kinds = sorted(scorer.objects)
    overall = figures(scorer, list(range(len(names))))
    each = {kind: figures(scorer, [kind]) for kind in kinds}
    rows = [("all", overall), *((names[kind], each[kind]) for kind in kinds)]
    lines = table(
        [("class", "objects", "AP50", "AP", "precision", "recall")]
        + [(name, *(row[key] for key in ("objects", "map50", "map", "precision", "recall"))) for name, row in rows]
    )
    lines.append(f"{scorer.frames:,} frames. Precision and recall are at confidence {_WORKING_THRESHOLD} and IoU 0.5.")

    def plot(axes: Any) -> None:
        for kind in sorted(kinds, key=lambda kind: -scorer.objects[kind])[:_MOST_CURVES]:
            axes.plot(*scorer.curves(kind)[0], label=f"{names[kind]}: {each[kind]['map50']:.3f}")
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
        axes.legend(title="AP50", loc="lower left")

    classes = [{"class_id": kind, "name": names[kind], **each[kind]} for kind in kinds]
    return Report({**overall, "frames": scorer.frames, "classes": classes}, lines, {"precision_recall": plot})
