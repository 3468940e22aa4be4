"""The LSTM. The state is (h, c); gates lie in the order forget, input, candidate, output."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from darkrnn.backends.operands import Array, LstmRules, LstmSweep, Window
from darkrnn.layers.base import Saved, Site, unflattened
from darkrnn.layers.block import Block, Gates, Recipe
from darkrnn.layers.recurrence import Carried, Cell, ProjectingCell
from darkrnn.layers.run import Run


class LstmOptions(NamedTuple):
    rules: LstmRules = LstmRules()
    peephole: bool = False
    time_normalizer: float = 1.0


class LstmGates:
    """From the sums that enter the gates to the next state."""

    def __init__(self, recipe: Recipe, width: int, options: LstmOptions) -> None:
        self.width, self.options, self.blocks = width, options, []
        if options.peephole:
            self.from_old_cell = Gates(recipe, width, width, ["Vf", "Vi"])
            self.from_new_cell = Block(recipe, width, width, ["Vo"])
            self.blocks = [*self.from_old_cell.blocks, self.from_new_cell]

    def forward(self, first: Array, second: Array | None, previous: Array, run: Run) -> tuple[Carried, Saved]:
        backend, rules = run.backend, self.options.rules
        if not self.options.peephole:
            gates, cell, *state = backend.lstm_step(first, second, previous, rules)
            return tuple(state), (gates, cell, previous)
        peeped, old = self.from_old_cell.forward(previous, run)
        first = backend.add(first, backend.concatenate([peeped, backend.zeros(peeped.shape)], -1))
        gates, cell = backend.lstm_cell(first, second, previous, rules.candidate)
        peeped, new = self.from_new_cell.forward(cell, run)
        gates[..., -self.width :] += peeped
        return backend.lstm_output(gates, cell, rules.squash, rules.limit), (gates, cell, previous, old, new)

    def backward(self, dy: Array, dstate: Carried, saved: Saved, run: Run) -> tuple[Array, Array]:
        """The gradients of the sums and of the previous cell."""
        backend, rules = run.backend, self.options.rules
        if not self.options.peephole:
            return backend.lstm_step_gradient((dy, *dstate), saved, rules)
        (gates, cell, previous, old, new), dhidden = saved, backend.add(dy, dstate[0])
        dgates, dcell = backend.lstm_output_gradient(dhidden, dstate[1], gates, cell, rules.squash, rules.limit)
        dcell += self.from_new_cell.backward(dgates[..., -self.width :], new, run)
        dprevious = backend.lstm_cell_gradient(dgates, dcell, gates, previous, rules.candidate)
        return dgates, dprevious + self.from_old_cell.backward(dgates[..., : 2 * self.width], old, run)

    def damped(self, dhidden: Array) -> Array:
        factor = self.options.time_normalizer
        return dhidden if factor == 1 or dhidden is None else dhidden * factor


class LstmCell(ProjectingCell):
    def __init__(self, recipe: Recipe, channels: int, width: int, options: LstmOptions | None = None) -> None:
        self.widths = (width, width)
        self.gates = LstmGates(recipe, width, options or LstmOptions())
        self.from_input = Gates(recipe, channels, width, ["Uf", "Ui", "Ug", "Uo"])
        self.from_hidden = Gates(recipe, width, width, ["Wf", "Wi", "Wg", "Wo"])
        self.blocks = [*self.from_input.blocks, *self.from_hidden.blocks, *self.gates.blocks]

    def step(self, projected: Array, state: Carried, run: Run) -> tuple[Array, Carried, Saved]:
        recurrent, inner = self.from_hidden.forward(state[0], run)
        state, gating = self.gates.forward(projected, recurrent, state[1], run)
        return state[0], state, (inner, gating)

    def step_gradient(self, dy: Array, dstate: Carried, saved: Saved, run: Run, onward: bool) -> tuple[Array, Carried]:
        inner, gating = saved
        dgates, dcell = self.gates.backward(dy, dstate, gating, run)
        return dgates, (self.gates.damped(self.from_hidden.backward(dgates, inner, run, onward)), dcell)


class PlainLstmCell(LstmCell):
    """Matrices with biases and nothing else, so the backend can take many steps in one call."""

    sweeps = True

    def __init__(self, site: Site, channels: int, width: int, activation: str = "tanh", reverse: bool = False) -> None:
        super().__init__(Recipe(site), channels, width, LstmOptions(LstmRules(activation, activation)))
        self.activation, self.reverse = activation, reverse
        (self.recurrent,) = self.from_hidden.blocks

    def step(self, projected: Array, state: Carried, run: Run) -> tuple[Array, Carried, Saved]:
        sweep = LstmSweep(*self.recurrent.prepared(run.backend), self.activation, self.reverse)
        hiddens, cell, inner = run.backend.lstm_sweep(projected, state, sweep)
        after = hiddens[: len(cell)] if self.reverse else hiddens[-len(cell) :], cell
        if len(hiddens) > len(cell):  # views would keep all the steps alive
            after = after[0].copy(), cell.copy()
        return hiddens, after, (sweep, inner, state[0], hiddens)

    def step_gradient(self, dy: Array, dstate: Carried, saved: Saved, run: Run, onward: bool) -> tuple[Array, Carried]:
        (sweep, inner, before, hiddens), streams = saved, run.streams
        dgates, dcell = run.backend.lstm_sweep_gradient(dy, dstate, inner, sweep)
        dfirst = dgates[-streams:] if self.reverse else dgates[:streams]
        self.recurrent.learn_later(before, dfirst, run)
        if len(dy) > streams:
            earlier, later = (np.s_[streams:], np.s_[:-streams])[:: 1 if self.reverse else -1]
            self.recurrent.learn_later(hiddens[earlier], dgates[later], run)
        if not onward:
            return dgates, (None, dcell)
        return dgates, (run.backend.convolve_input_gradient(dfirst, sweep.filters, Window(), before.shape), dcell)


class BottleneckCell(Cell):
    """All four gates read one mixture of h and x."""

    def __init__(self, recipe: Recipe, width: int, options: LstmOptions, activation: str, shortcut: bool) -> None:
        self.widths, self.activation, self.shortcut = (width, width), activation, shortcut
        self.gates = LstmGates(recipe, width, options)
        self.mixing = Block(recipe, 2 * width, width, ["Wf"])
        self.from_mixture = Gates(recipe, width, width, ["Uf", "Ui", "Ug", "Uo"])
        self.blocks = [self.mixing, *self.from_mixture.blocks, *self.gates.blocks]

    def step(self, projected: Array, state: Carried, run: Run) -> tuple[Array, Carried, Saved]:
        mixed, mixing = self.mixing.forward(run.backend.concatenate([state[0], projected], -1), run)
        mixture = run.backend.activate(mixed, self.activation)
        sums, inner = self.from_mixture.forward(mixture, run)
        state, gating = self.gates.forward(sums, None, state[1], run)
        half = run.backend.from_host(first_half(mixture.shape[1:])) if self.shortcut else None
        return state[0] + mixture * half if self.shortcut else state[0], state, (mixing, mixed, inner, gating, half)

    def step_gradient(self, dy: Array, dstate: Carried, saved: Saved, run: Run, onward: bool) -> tuple[Array, Carried]:
        mixing, mixed, inner, gating, half = saved
        dgates, dcell = self.gates.backward(dy, dstate, gating, run)
        dmixture = self.from_mixture.backward(dgates, inner, run)
        dmixed = run.backend.activation_gradient(
            dmixture + dy * half if self.shortcut else dmixture, mixed, self.activation
        )
        dhidden, dx = run.xp.split(self.mixing.backward(dmixed, mixing, run), 2, axis=-1)
        return dx, (self.gates.damped(dhidden), dcell)


def first_half(shape: Sequence[int]) -> np.ndarray:
    """Marks the first half, in Darknet's order, of a map of (H, W, C)."""
    return unflattened(np.arange(math.prod(shape))[None] < math.prod(shape) // 2, shape)
