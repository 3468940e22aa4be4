"""Where detections go. Each sink takes one frame at a time and keeps nothing of it."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import cv2
import numpy as np

from darkrnn.data.images import IMAGE_SUFFIXES, VIDEO_SUFFIXES, name_for_opencv, write_image
from darkrnn.data.sources import Frame, ImageFiles, Source
from darkrnn.errors import DarkrnnError
from darkrnn.files import replacing, safe_name
from darkrnn.tasks.detection.draw import Trails, draw
from darkrnn.tasks.detection.results import Detection

_CODECS = {".avi": "MJPG", ".webm": "VP80", ".wmv": "WMV2", ".mpg": "PIM1", ".mpeg": "PIM1"}  # mp4v for the rest


class Result(NamedTuple):
    source: Source
    frame: Frame
    detections: Sequence[Detection]
    trails: Trails = MappingProxyType({})

    def annotated(self) -> np.ndarray:
        image = self.frame.image.copy()
        draw(image, self.detections, self.trails)
        return image


Sink = Callable[[Result], None]


def json_line(result: Result) -> str:
    source, frame, detections, _ = result
    objects = [
        {
            "class_id": d.class_id,
            "name": d.name,
            "confidence": round(d.confidence, 6),
            "box": [round(v, 4) for v in d.box],
        }
        | ({} if d.id is None else {"id": d.id})
        for d in detections
    ]
    record = {"source": source.name, "frame": frame.number, "time": round(frame.time, 6), "objects": objects}
    return json.dumps(record | ({"file": str(frame.path)} if frame.path else {})) + "\n"


def mot_rows(result: Result) -> str:
    """MOTChallenge's pixels count from 1."""
    form = "{},{},{:.2f},{:.2f},{:.2f},{:.2f},{:.6f},-1,-1,-1\n"
    return "".join(
        form.format(result.frame.number, d.id or -1, d.box[0] + 1, d.box[1] + 1, *d.box[2:], d.confidence)
        for d in result.detections
    )


def plain_lines(result: Result) -> str:
    place = result.frame.path or f"{result.source.name} frame {result.frame.number}"
    return "".join(
        f"{place}: {f'#{d.id} ' if d.id else ''}{d.name} {d.confidence:.2f} at {' '.join(f'{v:.0f}' for v in d.box)}\n"
        for d in result.detections
    )


def label_rows(result: Result) -> str:
    """Cut to the image, as labelling tools expect."""
    size, lines = np.array(result.frame.image.shape[1::-1]), []
    for d in result.detections:
        low = (np.array(d.box[:2]) / size).clip(0, 1)
        high = (np.add(d.box[:2], d.box[2:]) / size).clip(0, 1)
        if (high > low).all():
            lines.append(f"{d.class_id} " + " ".join(f"{v:.6f}" for v in (*(low + high) / 2, *high - low)) + "\n")
    return "".join(lines)


class Naming:
    """A name for each source and image in an output folder, none of them twice."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._of_sources = dict[Source, str]()
        self._taken = set[Path]()

    def of_source(self, source: Source) -> str:
        if source not in self._of_sources:
            self._of_sources[source] = self._unused(Path(safe_name(Path(source.name).stem or "frames"))).name
        return self._of_sources[source]

    def of_frame(self, result: Result, suffix: str) -> Path:
        path, root = result.frame.path, Path(result.source.name)
        if path is None:
            return self.folder / f"{self.of_source(result.source)}_{result.frame.number:06d}{suffix}"
        own = path.relative_to(root) if root.is_dir() else Path(path.name)
        return self.folder / f"{self._unused(own.with_suffix(''))}{suffix}"

    def _unused(self, wanted: Path) -> Path:
        path, copy = wanted, 1
        while path in self._taken:
            path = wanted.with_name(f"{wanted.name}-{(copy := copy + 1)}")
        self._taken.add(path)
        return path


def label_files(folder: Path) -> Sink:
    naming = Naming(folder)

    def write(result: Result) -> None:
        with replacing(naming.of_frame(result, ".txt"), durable=False) as temporary:
            temporary.write_text(label_rows(result))

    return write


class Annotations:
    """One video or image, or a folder with one for each source."""

    def __init__(self, target: Path, protected: Sequence[Path] = ()) -> None:
        self.target = target
        self._naming = Naming(target)
        self._protected = {path.resolve() for path in protected}
        self._is_folder = target.is_dir() or target.suffix.lower() not in IMAGE_SUFFIXES + VIDEO_SUFFIXES
        self._open = ExitStack()
        self._source: Source | None = None
        self._video: tuple[cv2.VideoWriter, tuple[int, int]] | None = None

    def __call__(self, result: Result) -> None:
        image, source, frame = result.annotated(), result.source, result.frame
        if self._is_folder and isinstance(source, ImageFiles) and frame.path:
            write_image(self._checked(self._naming.of_frame(result, frame.path.suffix), frame.path), image)
            return
        if not self._is_folder and self.target.suffix.lower() in IMAGE_SUFFIXES:
            write_image(self._checked(self.target, frame.path), image)
            return
        if self._video is None or (self._is_folder and source is not self._source):
            self.close()
            path = self.target / f"{self._naming.of_source(source)}.mp4" if self._is_folder else self.target
            self._video = self._begin(self._checked(path, None), source.rate, image)
            self._source = source
        writer, size = self._video
        image = _even(image)
        writer.write(image if image.shape[1::-1] == size else cv2.resize(image, size))

    def _checked(self, path: Path, original: Path | None) -> Path:
        if path.resolve() in self._protected or (original and path.resolve() == original.resolve()):
            raise DarkrnnError(f"{path}: the output would replace its own source; choose another --out")
        return path

    def _begin(self, path: Path, rate: float, image: np.ndarray) -> tuple[cv2.VideoWriter, tuple[int, int]]:
        height, width = _even(image).shape[:2]
        temporary = self._open.enter_context(replacing(Path(name_for_opencv(path))))
        codec = cv2.VideoWriter.fourcc(*_CODECS.get(path.suffix.lower(), "mp4v"))
        # MPEG-4 holds the rate as a fraction of 16-bit numbers.
        writer = cv2.VideoWriter(
            str(temporary), cv2.CAP_FFMPEG, codec, round(rate, 3 if rate < 65 else 1), (width, height)
        )
        if not writer.isOpened():
            problem = DarkrnnError(
                f"{path}: this video cannot be written; use .mp4 or .avi, in a folder that you may write"
            )
            self._open.__exit__(DarkrnnError, problem, None)
            raise problem
        self._open.callback(writer.release)
        return writer, (width, height)

    def close(self) -> None:
        """What has been written so far becomes a playable file."""
        self._video = None
        self._open.close()


def _even(image: np.ndarray) -> np.ndarray:
    """Encoders drop an odd row or column."""
    height, width = image.shape[:2]
    return (
        cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE) if (height | width) % 2 else image
    )
