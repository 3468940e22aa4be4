"""What `test` found."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Report:
    scores: dict[str, Any]  # for --json
    lines: list[str]  # for people
    plots: dict[str, Callable[[Any], None]] = field(default_factory=dict)  # each draws on the axes that it is given
