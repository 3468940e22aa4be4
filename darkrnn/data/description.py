"""A data set's description: a YAML file, a Darknet .data file, or the one file or folder that is the data."""

import logging
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from darkrnn.cfg import Section, add_entry
from darkrnn.data.paths import find, tried
from darkrnn.errors import DarkrnnError, did_you_mean
from darkrnn.files import locate, numbered_lines, read_text

log = logging.getLogger(__name__)

OCCLUSION = re.compile(r"occlusion:(\d{1,9})(?:-(\d{1,9}))?")
_MOST_BYTES = 16 << 20
_MOST_NESTING = 20
_KEYS = ("train", "valid", "names", "tokens", "label", "weight", "features")
_ENTRY_KEYS = ("source", "labels", "frames", "labelled")
_DARKNET_KEYS = (
    "classes",
    "train",
    "valid",
    "names",
    "labels",
    "top",
    "backup",
    "eval",
    "results",
    "saveweights",
    "savelast",
)


@dataclass
class Entry:
    place: str
    source: Path | str  # a string names generated clips
    labels: Path | None = None
    frames: range | None = None
    labelled: list[range] | None = None


@dataclass
class Description:
    path: Path
    train: list[Entry] = field(default_factory=list)
    valid: list[Entry] = field(default_factory=list)
    names: list[str] | None = None
    tokens: str | None = None
    columns: dict[str, list[str]] = field(default_factory=dict)  # of a table: label, weight and features
    darknet: Section | None = None  # the keys of a .data file

    def to_score(self) -> list[Entry]:
        """`valid`, or the file or folder that the user named in place of a description."""
        if not (entries := self.valid or [entry for entry in self.train if entry.source == self.path]):
            raise DarkrnnError(f"{self.path}: there is nothing to score; add valid")
        return entries


def read_description(path: Path, needed: tuple[str, ...] = ("train", "valid"), is_darknet: bool = False) -> Description:
    """A .data file often names lists that only one machine has, so only the `needed` ones must exist."""
    if path.is_dir():
        return Description(path, [Entry(str(path), path)])
    path = locate(path)
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_yaml(path, needed)
    return (
        _from_darknet(path, needed)
        if is_darknet or path.suffix.lower() == ".data"
        else Description(path, [Entry(str(path), path)])
    )


def read_names(path: Path) -> list[str]:
    """A comment begins with `# `, or after a name with ` #` and a letter; `C#` and `player #7` are names."""
    lines = (re.sub(r"^#\s.*|\s+#[^\d].*", "", line) for _, line in numbered_lines(locate(path), _MOST_BYTES))
    if not (names := list(filter(None, lines))):
        log.warning(f"{path}: there are no names in this file, so classes go by their numbers")
    return names


def parse_frames(text: str) -> range:
    """A, A-B or A-B/STEP, counting from 1. Raises ValueError."""
    match = re.fullmatch(r"(\d{1,9})(?:[-:\u2013](\d{1,9})(?:/(\d{1,9}))?)?", text.replace(" ", ""))
    if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]) or int(match[3] or 1) < 1:
        raise ValueError(f"{text!r} is not a range of frames; write FIRST-LAST, counting from 1")
    return range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))


def _existing(name: str, folders: list[Path], place: str) -> Path:
    if not (path := find(name, folders)):
        raise DarkrnnError(f"{place}: {name} does not exist ({tried(name, folders)}); mend the path")
    return path


def _from_darknet(path: Path, needed: tuple[str, ...]) -> Description:
    keys = Section("data", str(path))
    folders = [Path(), path.parent, path.parent.parent]
    for number, line in numbered_lines(path, _MOST_BYTES):
        add_entry(keys, line, f"{path}:{number}")
    for key in (key for key in keys.entries if key not in _DARKNET_KEYS):
        log.warning(f"{keys.place_of(key)}: {key} has no effect here{did_you_mean(key, _DARKNET_KEYS)}")

    def named(key: str) -> Path:
        return _existing(darknet_value(keys, key), folders, keys.place_of(key))

    description = Description(path, darknet=keys)
    for key in (key for key in needed if key in keys.entries):
        if key == needed[0] or find(darknet_value(keys, key), folders):
            getattr(description, key).append(Entry(keys.place_of(key), named(key)))
        else:
            log.warning(f"{keys.place_of(key)}: {darknet_value(keys, key)} does not exist, so it is left out")
    if "valid" in needed and "valid" not in keys.entries and "train" in keys.entries and "train" not in needed:
        description.valid.append(Entry(keys.place_of("train"), named("train")))
    key = next((key for key in ("labels", "names") if key in keys.entries), "")
    if key == "names" and not find(darknet_value(keys, key), folders):  # Darknet trains without them
        log.warning(f"{keys.place_of(key)}: {darknet_value(keys, key)} does not exist, so the classes have no names")
    elif key:
        description.names = read_names(named(key))
        if keys.word("classes").isdigit() and int(keys.word("classes")) != len(description.names):
            counts = f"classes={keys.word('classes')}, but {named(key)} has {len(description.names)} names"
            log.warning(f"{keys.place_of('classes')}: {counts}")
    return description


def darknet_value(keys: Section | None, key: str, default: str = "") -> str:
    return keys.file_name(key) if keys and key in keys.entries else default


def _from_yaml(path: Path, needed: tuple[str, ...]) -> Description:
    reader = _YamlReader(path)
    keys, description = reader.mapping(reader.root, _KEYS), Description(path)
    for key in (key for key in needed if key in keys):
        setattr(description, key, [reader.entry(node) for node in reader.items(keys[key])])
    if "valid" in keys and not description.valid and "valid" in needed:
        raise reader.error(keys["valid"], "valid is empty; give it a source or remove it")
    if names := keys.get("names"):
        if isinstance(names, yaml.MappingNode):
            description.names = reader.numbered(names)
        elif isinstance(names, yaml.ScalarNode) and Path(names.value).suffix:
            description.names = read_names(reader.file(names))
        else:
            description.names = [reader.text(node) for node in reader.items(names)]
    if "tokens" in keys:
        description.tokens = reader.text(keys["tokens"]).lower()
        if description.tokens not in ("bytes", "words"):
            raise reader.error(keys["tokens"], f"tokens is bytes or words, not {description.tokens}")
    for key in (key for key in ("label", "weight", "features") if key in keys):
        description.columns[key] = [reader.text(node) for node in reader.items(keys[key])]
    return description


class _YamlReader:
    """Works on YAML's nodes: they know their lines, and `no` or `1:30` stay the text that was typed."""

    def __init__(self, path: Path) -> None:
        self.path, depth = path, 0
        text = read_text(path, _MOST_BYTES).expandtabs(2).replace(":\N{NO-BREAK SPACE}", ": ")
        try:
            for event in yaml.parse(text, yaml.BaseLoader):
                depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
                if depth > _MOST_NESTING:
                    raise self.error(
                        event, f"the nesting is deeper than {_MOST_NESTING}; see docs/data.md for the form"
                    )
            self.root = yaml.compose(text, yaml.BaseLoader)
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            problem = getattr(error, "problem", "it holds control characters")
            raise DarkrnnError(f"{path}:{mark.line + 1 if mark else 1}: this is not YAML: {problem}") from None
        if self.root is None:
            raise DarkrnnError(f"{path}: the file is empty; it needs train: and valid:")

    def place(self, node: Any) -> str:
        return f"{self.path}:{node.start_mark.line + 1}"

    def error(self, node: Any, message: str) -> DarkrnnError:
        return DarkrnnError(f"{self.place(node)}: {message}")

    def text(self, node: Any) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self.error(node, "one value is needed here, not a list or a mapping")
        return str(node.value).strip()

    def items(self, node: Any) -> list[Any]:
        return node.value if isinstance(node, yaml.SequenceNode) else [node] if node.value else []

    def mapping(self, node: Any, known: tuple[str, ...]) -> dict[str, Any]:
        if not isinstance(node, yaml.MappingNode):
            raise self.error(node, f"keys are needed here, such as {known[0]}: and {known[1]}:")
        found = {}
        for key, value in node.value:
            if (name := self.text(key).lower()) not in known:
                raise self.error(key, f"unknown key {name}{did_you_mean(name, known) or '; use ' + ', '.join(known)}")
            if name in found:
                raise self.error(key, f"{name} is given twice; keep one")
            found[name] = value
        return found

    def numbered(self, node: Any) -> list[str]:
        """Values by their keys, which count without a gap and in any order."""
        values = {self.text(key): self.text(value) for key, value in node.value}
        if not all(key.isdecimal() and len(key) < 10 for key in values):
            return list(values.values())
        numbers = sorted(map(int, values))
        if len(numbers) != len(node.value) or numbers not in ([*range(len(numbers))], [*range(1, len(numbers) + 1)]):
            raise self.error(node, "a number is missing or repeated among these; give every class one, from 0")
        return [values[key] for key in sorted(values, key=int)]

    def file(self, node: Any) -> Path:
        return _existing(self.text(node), [self.path.parent], self.place(node))

    def entry(self, node: Any) -> Entry:
        keys = {"source": node} if isinstance(node, yaml.ScalarNode) else self.mapping(node, _ENTRY_KEYS)
        if "source" not in keys:
            raise self.error(node, "this entry needs source:")
        name = self.text(keys["source"])
        entry = Entry(self.place(node), name if OCCLUSION.fullmatch(name) else self.file(keys["source"]))
        entry.labels = self.file(keys["labels"]) if "labels" in keys else None
        ranges = {}
        for key in (key for key in ("frames", "labelled") if key in keys):
            texts = [part for item in self.items(keys[key]) for part in self.text(item).split(",")]
            try:
                ranges[key] = [parse_frames(text) for text in texts or [""]]
            except ValueError as reason:
                raise self.error(keys[key], str(reason)) from None
        if "frames" in ranges:
            entry.frames = ranges["frames"][0]
            if len(ranges["frames"]) > 1 or entry.frames.step > 1:
                raise self.error(keys["frames"], "frames is one range, FIRST-LAST; add an entry for each other one")
        entry.labelled = ranges.get("labelled")
        return entry
