"""Boxes from MOTChallenge rows, Darknet's text files or COCO's JSON, as rows of `darkrnn.boxes` for each frame."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from darkrnn.boxes import ANY_CLASS, LABEL_COLUMNS
from darkrnn.data.images import files_under
from darkrnn.data.paths import in_any_case, last_number
from darkrnn.data.problems import Problems
from darkrnn.data.rows import read_numbers
from darkrnn.data.sources import ImageFiles, Source
from darkrnn.errors import DarkrnnError
from darkrnn.files import read_text

Labels = dict[int, np.ndarray]  # by frame number; a frame that is absent has no label
NO_TRACK = -1


class LabelReader:
    def __init__(self, source: Source, numbers: range, classes: int, problems: Problems) -> None:
        self.source, self.numbers, self.classes, self.problems = source, numbers, classes, problems

    def _checked(self, place: object, row: Sequence[float]) -> list[Sequence[float]]:
        """The row in a list, if it is of use."""
        x, y, width, height, kind, _, ignored = row
        if not (ignored and kind == ANY_CLASS) and not (0 <= kind < self.classes and kind == int(kind)):
            known = f"the {self.classes} classes count from 0"
            self.problems.error(
                place, f"class {kind:g} is out of range: {known}; mend the label, or classes= in the cfg"
            )
        elif min(width, height) <= 0:
            self.problems.warn(place, "the box has no area, so it is left out")
        elif abs(x - 0.5) >= (1 + width) / 2 or abs(y - 0.5) >= (1 + height) / 2:
            self.problems.warn(
                place, f"the box, centred at {x:.3g}, {y:.3g} of the frame, lies outside it, so it is left out"
            )
        else:
            if self.problems.thorough and isinstance(self.source, ImageFiles) and not (0 <= x <= 1 and 0 <= y <= 1):
                self.problems.warn(
                    place,
                    f"the box's centre, {x:.3g}, {y:.3g}, is outside the frame; training cuts the box at the edge",
                )
            return [row]
        return []

    def mot(self, path: Path, is_one_class: bool) -> Labels:
        """Every frame is labelled. Pixels count from 1."""
        rows = defaultdict[int, list[Sequence[float]]](list)
        width, height = self.source.size
        beyond = []
        for place, values in read_numbers(path, self.problems):
            if len(values) < 6:
                self.problems.error(
                    place, f"{len(values)} values, where MOTChallenge has frame,id,left,top,width,height,..."
                )
                continue
            frame, track, left, top, w, h = values[:6]
            ignored = len(values) > 6 and values[6] == 0
            # Rows of ten hold world coordinates where rows of eight or nine hold a class.
            kind = ANY_CLASS if ignored else max(values[7] - 1, 0) if len(values) in (8, 9) and not is_one_class else 0
            if frame < 1 or frame != int(frame):
                self.problems.error(place, f"frame {frame:g} does not exist: frames count from 1; renumber the rows")
            elif frame > self.source.count:
                beyond.append(place)
            elif int(frame) in self.numbers:
                if max(w, h) <= 1 and max(left, top) <= 1 and min(w, h) > 0:
                    self.problems.error(
                        place, f"a box of {w:g} x {h:g} is in fractions; MOTChallenge rows are in pixels"
                    )
                box = (left - 1 + w / 2) / width, (top - 1 + h / 2) / height, w / width, h / height
                rows[int(frame)] += self._checked(place, (*box, kind, track, ignored))
        if beyond:
            last = f"{self.source.name} ends at frame {self.source.count}"
            self.problems.warn(
                beyond[0], f"{len(beyond)} rows are past the last frame ({last}); is this the right video?"
            )
        return {number: _table(rows.get(number, [])) for number in self.numbers}

    def darknet(self, folder: Path | None) -> Labels:
        """A frame without a file has no label; an empty file says that it has no objects."""
        labels = {}
        for number, path in self._text_files(folder):
            rows: list[Sequence[float]] = []
            for place, values in read_numbers(path, self.problems):
                if len(values) not in (5, 6):
                    self.problems.error(place, f"{len(values)} values, where Darknet has class x y width height")
                elif max(values[1:5]) > 2 and min(values[3:5]) > 1:
                    box = " ".join(f"{value:g}" for value in values[1:5])
                    self.problems.error(place, f"{box} are pixels; divide them by the image's width and height")
                else:
                    rows += self._checked(place, (*values[1:5], values[0], NO_TRACK, values[0] == ANY_CLASS))
            labels[number] = _table(rows)
        return labels

    def _text_files(self, folder: Path | None) -> Iterator[tuple[int, Path]]:
        if not isinstance(self.source, ImageFiles):
            paths = [path for path in files_under(folder or Path(), (".txt",)) if last_number(path.stem)[1] is not None]
            paths = [p for p in paths if last_number(p.stem)[0] == f"{Path(self.source.name).stem}_#"] or paths
            numbered = zip(_from_one([last_number(path.stem)[1] or 0 for path in paths]), paths)
            yield from ((number, path) for number, path in numbered if number in self.numbers)
            return
        missing = []
        for number in self.numbers:
            candidates = _label_paths(self.source.file_of(number), folder, Path(self.source.name))
            if path := next((path for path in candidates if path.is_file()), None) or next(
                filter(None, map(in_any_case, candidates)), None
            ):
                yield number, path
            else:
                missing.append((self.source.file_of(number), candidates))
        if missing:
            self.problems.warn(
                missing[0][0],
                f"no label file (tried {', '.join(map(str, missing[0][1]))}); {len(missing)} of {len(self.numbers)} "
                "images have none and count in no loss or score. An empty file means no objects",
            )

    def coco(self, path: Path, names: list[str] | None) -> tuple[Labels, list[str]]:
        """The frames that the file lists are labelled. Also returns the names of the classes."""
        try:
            document = json.loads(read_text(path))
            categories = {c["id"]: str(c["name"]) for c in sorted(document["categories"], key=lambda c: c["id"])}
            names = names or list(categories.values())
            by_name = any(name in names for name in categories.values())
            kinds = {
                key: names.index(n) if by_name else i
                for i, (key, n) in enumerate(categories.items())
                if n in names or not by_name
            }
            images = {
                image["id"]: (n, image) for n, image in self._coco_frames(document["images"]) if n in self.numbers
            }
            rows: dict[int, list[Sequence[float]]] = {number: [] for number, _ in images.values()}
            for index, note in enumerate(document["annotations"]):
                if note["image_id"] not in images:
                    continue
                if note["category_id"] not in kinds:
                    category = categories.get(note["category_id"], note["category_id"])
                    self.problems.warn(
                        path, f"the category {category} is not among the names, so its boxes are left out"
                    )
                    continue
                number, image = images[note["image_id"]]
                left, top, w, h = map(float, note["bbox"])
                width, height = (image["width"], image["height"]) if "width" in image else self._size_of(number)
                box = (left + w / 2) / width, (top + h / 2) / height, w / width, h / height
                rest = kinds[note["category_id"]], float(note.get("track_id", NO_TRACK)), bool(note.get("iscrowd"))
                rows[number] += self._checked(f"{path}: annotation {index + 1}", (*box, *rest))
        except json.JSONDecodeError as error:
            raise DarkrnnError(f"{path}:{error.lineno}: this is not JSON: {error.msg}") from None
        except DarkrnnError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
            needs = "images, annotations with a bbox, and categories"
            raise DarkrnnError(
                f"{path}: this is not COCO's form ({type(error).__name__}: {error}); it needs {needs}"
            ) from None
        if not rows:
            self.problems.error(path, f"none of its images is a frame of {self.source.name}; check file_name")
        return {number: _table(boxes) for number, boxes in rows.items()}, names

    def _size_of(self, number: int) -> Sequence[int]:
        return self.source.read(number).shape[1::-1] if isinstance(self.source, ImageFiles) else self.source.size

    def _coco_frames(self, images: list[dict[str, Any]]) -> Iterator[tuple[int, dict[str, Any]]]:
        if not isinstance(self.source, ImageFiles):
            own = [
                i.get("frame_id", i.get("frame_index", last_number(Path(i.get("file_name", "")).stem)[1]))
                for i in images
            ]
            yield from zip(_from_one([int(i["id"] if n is None else n) for i, n in zip(images, own)]), images)
            return
        by_name = defaultdict(list)
        for image in images:
            parts = Path(image["file_name"].replace("\\", "/").lower()).parts
            by_name[parts[-1]].append((parts, image))
        for number in self.numbers:
            own_parts = Path(str(self.source.file_of(number).absolute()).lower()).parts
            rivals = by_name.get(own_parts[-1], [])
            if matches := [image for parts, image in rivals if len(rivals) == 1 or own_parts[-len(parts) :] == parts]:
                yield number, matches[0]


def _label_paths(image: Path, folder: Path | None, source: Path) -> list[Path]:
    beside = image.with_suffix(".txt")
    if folder:
        nested = [folder / beside.relative_to(source)] if beside.is_relative_to(source) else []
        return list(dict.fromkeys([*nested, folder / beside.name]))
    parts = beside.absolute().parts
    places = [i for i, part in enumerate(parts[:-1]) if re.fullmatch("images|jpegimages|raw", part.lower())]
    return [beside, *(Path(*parts[:i], "labels", *parts[i + 1 :]) for i in reversed(places))]


def _from_one(numbers: list[int]) -> list[int]:
    """Labelling tools that count frames from 0 give themselves away by having a frame 0."""
    return [number + 1 for number in numbers] if 0 in numbers else numbers


def _table(rows: Sequence[Sequence[float]]) -> np.ndarray:
    return np.array(rows, float).reshape(-1, LABEL_COLUMNS)
