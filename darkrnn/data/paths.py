"""Finding the files that other files name, as written on another system."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path


def find(name: str, folders: Sequence[Path]) -> Path | None:
    """Tries each folder in turn; then again with backslashes as separators, and in any letter case."""
    for folder in folders:
        if os.path.exists(path := folder / os.path.expanduser(name)):  # noqa: PTH110, PTH111 (these never raise)
            return path
    return next(filter(None, (in_any_case(folder / name.replace("\\", "/")) for folder in folders)), None)


def in_any_case(path: Path) -> Path | None:
    if os.path.exists(path):  # noqa: PTH110
        return path
    parent = in_any_case(path.parent) if path.parent != path and len(path.parts) < 100 else None
    if not parent or not parent.is_dir():
        return None
    actual = (
        path.name if path.name == ".." else _by_lower_case(parent, parent.stat().st_mtime_ns).get(path.name.lower())
    )
    return parent / actual if actual else None


@lru_cache(maxsize=16)
def _by_lower_case(folder: Path, changed: int) -> dict[str, str]:
    return {entry.name.lower(): entry.name for entry in folder.iterdir()}


def tried(name: str, folders: Sequence[Path]) -> str:
    return "tried " + ", ".join(dict.fromkeys(str(folder / name) for folder in folders))


def natural_order(name: object) -> list[tuple[str, int]]:
    """f2 comes before f10."""
    return [(text.lower(), int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,18})", str(name))]


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def last_number(stem: str) -> tuple[str, int | None]:
    """A name without its last number, and that number."""
    match = re.fullmatch(r"(.*?)(\d{1,18})(\D*)", stem)
    return (f"{match[1]}#{match[3]}", int(match[2])) if match else (stem, None)
