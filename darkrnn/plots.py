"""Private. A figure that is saved whole, with no display needed."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from darkrnn.files import replacing


@contextmanager
def figure(path: Path) -> Iterator[Any]:
    """Yields the axes to draw on."""
    import matplotlib  # slow to import
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"text.parse_math": False, "axes.formatter.min_exponent": 9}), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of glyphs that the font lacks, and of empty legends
        canvas = Figure(figsize=(8, 5), dpi=100, layout="constrained")
        axes = canvas.subplots()
        axes.grid(alpha=0.3)
        yield axes
        if axes.get_yscale() == "log":
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("{x:g}" if axes.get_ylim()[1] < 20 * axes.get_ylim()[0] else "")
        with replacing(path) as temporary:
            canvas.savefig(temporary, format=path.suffix[1:] or "png")
