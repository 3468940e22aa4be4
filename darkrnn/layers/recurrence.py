"""The one loop through time. It owns resets, padding, direction, carried state and back-propagation."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from darkrnn.backends.operands import Array
from darkrnn.chunk import OneHot
from darkrnn.layers.base import Arrays, Layer, Saved, Shape, flattened, unflattened
from darkrnn.layers.block import Block, Gates, add_filter_gradients, tensors_in_order
from darkrnn.layers.run import Run

Carried = tuple[Array, ...]


class Cell:
    """One step of a recurrence, and its gradient."""

    widths: tuple[int, ...]  # channels of each array of the state
    blocks: list[Block]
    sweeps = False  # `step` and its gradient also take the rows of several steps, where nothing comes between them

    def project(self, x: Array, run: Run) -> tuple[Array, Saved]:
        """The part that does not depend on the state, over all steps at once."""
        return x, None

    def project_gradient(self, dprojected: Array, saved: Saved, run: Run) -> Array:
        return dprojected

    def step(self, projected: Array, state: Carried, run: Run) -> tuple[Array, Carried, Saved]:
        raise NotImplementedError

    def step_gradient(self, dy: Array, dstate: Carried, saved: Saved, run: Run, onward: bool) -> tuple[Array, Carried]:
        """The state's gradient may hold None unless it goes `onward`, to an earlier step."""
        raise NotImplementedError


class Recurrence(NamedTuple):
    cell: Cell
    key: str  # in the state
    reverse: bool = False
    remember: bool = False  # from one sequence to the next

    def forward(self, x: Array, run: Run) -> tuple[Array, Saved]:
        projected, projection = self.cell.project(x, run)
        resets = self._resets(run)
        if any(array.shape[:3] != (run.streams, *projected.shape[1:3]) for array in run.state.get(self.key, ())):
            del run.state[self.key]  # the size has changed, so the streams have restarted
        fresh = self._zeros(projected, run) if resets is not None or self.key not in run.state else ()
        state, ys, tape = run.state.get(self.key, fresh), [], []
        for t, rows in self._stretches(resets, run):
            if resets is not None and resets[t].any():
                state = chosen(resets[t], fresh, state, run)
            y, after, saved = self.cell.step(projected[rows], state, run if self.cell.sweeps else run.at(t))
            state = chosen(run.flags.has_input[t], after, state, run) if self._skips_padding(run) else after
            ys.append(y)
            if run.recording:
                tape.append(saved)
        run.state[self.key] = state
        del projected
        return run.backend.concatenate(ys[::-1] if self.reverse else ys, 0), (projection, tape)

    def backward(self, dy: Array, saved: Saved, run: Run) -> Array:
        (projection, tape), resets = saved, self._resets(run)
        zeros, dprojected = self._zeros(dy, run), []
        dstate = run.state_gradients.get(self.key, zeros)  # left there when a [delay] makes this layer run step by step
        for t, rows in reversed(self._stretches(resets, run)):
            dafter, onward = dstate, len(tape) > 1 or run.steps == 1
            if self._skips_padding(run):
                dafter = chosen(run.flags.has_input[t], dstate, zeros, run)
                onward = True
            own = run if self.cell.sweeps else run.at(t)
            dstep, dbefore = self.cell.step_gradient(dy[rows], dafter, tape.pop(), own, onward)
            dstate = chosen(run.flags.has_input[t], dbefore, dstate, run) if self._skips_padding(run) else dbefore
            if onward and resets is not None and resets[t].any():
                dstate = chosen(resets[t], zeros, dstate, run)
            dprojected.append(dstep)
        run.state_gradients[self.key] = dstate
        if run.steps > 1:
            add_filter_gradients(run)  # which frees what the steps kept
        whole = run.backend.concatenate(dprojected if self.reverse else dprojected[::-1], 0)
        dprojected.clear()
        return self.cell.project_gradient(whole, projection, run)

    def _stretches(self, resets: np.ndarray | None, run: Run) -> list[tuple[int, slice]]:
        """The first step and the rows of each call of the cell, in order."""
        order = range(run.steps)[:: -1 if self.reverse else 1]
        firsts = list(order)
        if self.cell.sweeps and not self._skips_padding(run):
            firsts[1:] = [] if resets is None else [t for t in order[1:] if resets[t].any()]
        ends = [*firsts[1:], order.stop]
        spans = [(end + 1, t + 1) if self.reverse else (t, end) for t, end in zip(firsts, ends)]
        return [(t, slice(low * run.streams, high * run.streams)) for t, (low, high) in zip(firsts, spans)]

    def _resets(self, run: Run) -> np.ndarray | None:
        marks = run.flags.end if self.reverse else run.flags.start
        return marks if not self.remember and marks.any() else None

    def _skips_padding(self, run: Run) -> bool:
        """Otherwise a reset follows any padding, and what padding does to the state does not matter."""
        return self.remember and run.flags.padded

    def _zeros(self, like: Array, run: Run) -> Carried:
        return tuple(run.backend.zeros((run.streams, *like.shape[1:3], width)) for width in self.cell.widths)


def chosen(streams: np.ndarray, these: Carried, others: Carried, run: Run) -> Carried:
    """`these` for the marked streams, `others` for the rest."""
    if streams.all():
        return these
    marked = run.xp.asarray(streams.reshape(-1, 1, 1, 1))
    return tuple(run.xp.where(marked, this, other) for this, other in zip(these, others))


class CellLayer(Layer):
    """A layer that is one cell, run forward in time."""

    remembers = True
    flattens: ClassVar[bool] = False

    def use(self, cell: Cell, shape: Shape, order: str, more: Sequence[Block] = ()) -> None:
        """`order` names the blocks as the weights file holds them."""
        self.recurrence = Recurrence(cell, str(self.index))
        self.input_shape = shape
        blocks = [*cell.blocks, *more]
        self.tensors = tensors_in_order(blocks, order.split())
        self.multiply_adds = sum(block.size for block in blocks) * (1 if self.flattens else shape.height * shape.width)
        self.resizable = not self.flattens

    def forward(self, inputs: Arrays, run: Run) -> tuple[Array, Saved]:
        (x,) = inputs
        return self.recurrence.forward(flattened(x) if self.flattens and not isinstance(x, OneHot) else x, run)

    def backward(self, dy: Array, saved: Saved, run: Run) -> Arrays:
        dx = self.recurrence.backward(dy, saved, run)
        return [unflattened(dx, self.input_shape[:3]) if self.flattens and run.propagating else dx]


class ProjectingCell(Cell):
    """A cell whose input passes through blocks of its own. Batch statistics stay per step."""

    from_input: Block | Gates

    def project(self, x: Array, run: Run) -> tuple[Array, Saved]:
        return self.from_input.forward(x, run, per_step=True)

    def project_gradient(self, dprojected: Array, saved: Saved, run: Run) -> Array:
        return self.from_input.backward(dprojected, saved, run, run.propagating)
