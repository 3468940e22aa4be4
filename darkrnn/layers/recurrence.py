"""The one loop through time. It owns resets, padding, direction, carried state and back-propagation."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar, NamedTuple

import numpy as np

from darkrnn.backends.operands import Array
from darkrnn.chunk import OneHot
from darkrnn.layers.base import Arrays, Layer, Saved, Shape, flattened, unflattened
from darkrnn.layers.block import Block, Gates, add_filter_gradients, tensors_in_order
from darkrnn.layers.run import Run

Carried = tuple[Array, ...]
_SMALL_STEP = 1 << 18  # values


class Cell:
    """One step of a recurrence, and its gradient."""

    widths: tuple[int, ...]  # channels of each array of the state
    blocks: list[Block]
    calls_only = False  # a step and its gradient read no array themselves, so the backend may queue its calls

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
        streams, resets = run.streams, self._resets(run)
        if any(array.shape[:3] != (streams, *projected.shape[1:3]) for array in run.state.get(self.key, ())):
            del run.state[self.key]  # the size has changed, so the streams have restarted
        fresh = self._zeros(projected, run) if resets is not None or self.key not in run.state else ()
        state, ys, tape = run.state.get(self.key, fresh), [], []
        with self._queueing(projected, run):
            for t in self._order(run):
                if resets is not None and resets[t].any():
                    state = chosen(resets[t], fresh, state, run)
                y, after, saved = self.cell.step(projected[t * streams : (t + 1) * streams], state, run.at(t))
                state = chosen(run.flags.has_input[t], after, state, run) if self._skips_padding(run) else after
                ys.append(y)
                if run.recording:
                    tape.append(saved)
        run.state[self.key] = state
        del projected
        return run.backend.concatenate(ys[::-1] if self.reverse else ys, 0), (projection, tape)

    def backward(self, dy: Array, saved: Saved, run: Run) -> Array:
        (projection, tape), streams, resets = saved, run.streams, self._resets(run)
        zeros, dprojected = self._zeros(dy, run), []
        dstate = run.state_gradients.get(self.key, zeros)  # left there when a [delay] makes this layer run step by step
        with self._queueing(dy, run):
            for t in reversed(self._order(run)):
                dafter, onward = dstate, len(tape) > 1 or run.steps == 1
                if self._skips_padding(run):
                    dafter = chosen(run.flags.has_input[t], dstate, zeros, run)
                    onward = True
                step_dy = dy[t * streams : (t + 1) * streams]
                dstep, dbefore = self.cell.step_gradient(step_dy, dafter, tape.pop(), run.at(t), onward)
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

    def _queueing(self, maps: Array, run: Run) -> AbstractContextManager[None]:
        """Large steps gain nothing by it, and would hold their memory longer."""
        pays = self.cell.calls_only and run.steps > 1 and maps.size <= _SMALL_STEP * run.steps
        return run.backend.queueing() if pays else nullcontext()

    def _order(self, run: Run) -> range:
        return range(run.steps)[:: -1 if self.reverse else 1]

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
    run.backend.catch_up()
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
