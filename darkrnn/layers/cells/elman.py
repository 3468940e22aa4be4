"""h' = activation(In(x) + Self(h)), plus h with a shortcut. Darknet activates each block and not the sum."""

from darkrnn.backends.operands import Array
from darkrnn.layers.base import Saved
from darkrnn.layers.block import Block, Recipe
from darkrnn.layers.recurrence import Carried, ProjectingCell
from darkrnn.layers.run import Run


class ElmanCell(ProjectingCell):
    def __init__(
        self, recipe: Recipe, channels: int, width: int, *,
        self_activation: str = "linear", activation: str = "linear", shortcut: bool = False,
    ) -> None:  # fmt: skip
        self.widths, self.activation, self.shortcut = (width,), activation, shortcut
        self.from_input = Block(recipe, channels, width, ["In"])
        self.from_hidden = Block(recipe._replace(activation=self_activation), width, width, ["Self"])
        self.blocks = [self.from_input, self.from_hidden]

    def step(self, projected: Array, state: Carried, run: Run) -> tuple[Array, Carried, Saved]:
        recurrent, saved = self.from_hidden.forward(state[0], run)
        total = run.backend.add(projected, recurrent)
        hidden = run.backend.activate(total, self.activation)
        hidden = run.backend.add(hidden, state[0]) if self.shortcut else hidden
        return hidden, (hidden,), (saved, total)

    def step_gradient(self, dy: Array, dstate: Carried, saved: Saved, run: Run, onward: bool) -> tuple[Array, Carried]:
        inner, total = saved
        dhidden = run.backend.add(dy, dstate[0])
        dtotal = run.backend.activation_gradient(dhidden, total, self.activation)
        dprevious = self.from_hidden.backward(dtotal, inner, run, onward)
        return dtotal, (run.backend.add(dprevious, dhidden) if self.shortcut and onward else dprevious,)
