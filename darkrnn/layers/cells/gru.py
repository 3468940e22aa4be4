"""The GRU: h' = z * h + (1 - z) * n. Gates lie in the order update (z), reset (r), candidate (h)."""

from darkrnn.backends.operands import Array
from darkrnn.layers.base import Saved
from darkrnn.layers.block import Block, Recipe
from darkrnn.layers.recurrence import Carried, ProjectingCell
from darkrnn.layers.run import Run


class GruCell(ProjectingCell):
    def __init__(self, recipe: Recipe, channels: int, width: int, candidate: str, reset_after: bool) -> None:
        self.widths, self.candidate, self.reset_after = (width,), candidate, reset_after
        self.from_input = Block(recipe, channels, width, ["Uz", "Ur", "Uh"])
        self.from_hidden = Block(recipe, width, width, ["Wz", "Wr", "Wh"] if reset_after else ["Wz", "Wr"])
        self.blocks = [self.from_input, self.from_hidden]
        if not reset_after:
            self.from_reset = Block(recipe, width, width, ["Wh"])
            self.blocks.append(self.from_reset)

    def step(self, projected: Array, state: Carried, run: Run) -> tuple[Array, Carried, Saved]:
        (hidden,), (width,), backend = state, self.widths, run.backend
        recurrent, inner = self.from_hidden.forward(hidden, run)
        gates = backend.activate(projected[..., : 2 * width] + recurrent[..., : 2 * width], "logistic")
        resettable = recurrent[..., 2 * width :] if self.reset_after else hidden
        recalled = gates[..., width:] * resettable
        recalled, recalling = (recalled, None) if self.reset_after else self.from_reset.forward(recalled, run)
        total = projected[..., 2 * width :] + recalled
        candidate = backend.activate(total, self.candidate)
        change = hidden - candidate
        hidden = candidate + gates[..., :width] * change
        return hidden, (hidden,), (inner, recalling, gates, resettable, total, change)

    def step_gradient(self, dy: Array, dstate: Carried, saved: Saved, run: Run, onward: bool) -> tuple[Array, Carried]:
        inner, recalling, gates, resettable, total, change = saved
        (width,) = self.widths
        backend = run.backend
        dhidden = backend.add(dy, dstate[0])
        dprevious = dhidden * gates[..., :width]
        dtotal = backend.activation_gradient(dhidden - dprevious, total, self.candidate)
        drecalled = dtotal if self.reset_after else self.from_reset.backward(dtotal, recalling, run)
        dgates = backend.concatenate([dhidden * change, drecalled * resettable], -1) * gates * (1 - gates)
        dresettable = drecalled * gates[..., width:]
        if self.reset_after:
            dprevious += self.from_hidden.backward(backend.concatenate([dgates, dresettable], -1), inner, run)
        else:
            dprevious += self.from_hidden.backward(dgates, inner, run) + dresettable
        return backend.concatenate([dgates, dtotal], -1), (dprevious,)
