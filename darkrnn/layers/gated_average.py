from collections.abc import Sequence
from dataclasses import dataclass, replace

from darkrnn.backends.operands import Array, Window
from darkrnn.layers.base import Saved, Shape, section
from darkrnn.layers.block import Block, Recipe
from darkrnn.layers.recurrence import Carried, Cell, CellLayer
from darkrnn.layers.run import Run
from darkrnn.layers.sliding import MOST_CHANNELS
from darkrnn.options import option


class AverageCell(Cell):
    """The state is the last output, and a 1 once there has been one: state starts at zero, which is no average."""

    def __init__(self, layer: CellLayer, channels: int, hidden: int) -> None:
        self.widths = (channels, 1)
        self.comparing = Block(Recipe(layer.site, Window(), "leaky"), 2 * channels, hidden, ["Hidden"])
        self.gating = Block(Recipe(replace(layer.site, init="zeros"), Window(), "tanh"), hidden, channels, ["Gate"])
        self.blocks = [self.comparing, self.gating]

    def step(self, projected: Array, state: Carried, run: Run) -> tuple[Array, Carried, Saved]:
        (average, has_begun), backend = state, run.backend
        evidence, comparing = self.comparing.forward(backend.concatenate([projected, average], -1), run)
        gate, gating = self.gating.forward(evidence, run)
        kept = backend.blend(backend.zeros(gate.shape), gate, has_begun)
        y, ones = backend.blend(projected, average, kept), backend.empty(has_begun.shape)
        backend.copy(ones, backend.from_host(1))
        return y, (y, ones), (comparing, gating, projected, state, kept)

    def step_gradient(self, dy: Array, dstate: Carried, saved: Saved, run: Run, onward: bool) -> tuple[Array, Carried]:
        comparing, gating, x, (average, has_begun), kept = saved
        dy = run.backend.add(dy, dstate[0])
        dgate = dy * (average - x) * has_begun
        dboth = self.comparing.backward(self.gating.backward(dgate, gating, run), comparing, run)
        (dx, daverage), dkept = run.xp.split(dboth, 2, axis=-1), dy * kept
        return dy - dkept + dx, (dkept + daverage, run.backend.zeros(has_begun.shape))


@section("gated_average")
class GatedAverage(CellLayer):
    """A running average: y = x + g * (the previous y - x). Two 1x1 convolutions of x and the previous y give each value
    its own g, from -1 to 1. It is 0 at a sequence's first step, and in a fresh layer, which therefore changes nothing.
    """

    repeatable = True

    @dataclass(frozen=True)
    class Options:
        hidden: int = option(16, "channels between the two convolutions", low=1, high=MOST_CHANNELS)

    def build(self, inputs: Sequence[Shape]) -> Shape:
        self.use(AverageCell(self, inputs[0].channels, self.options.hidden), inputs[0], "Hidden Gate")
        return inputs[0]
