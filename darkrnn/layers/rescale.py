from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from darkrnn.backends.operands import Affine, Array
from darkrnn.layers.base import Arrays, Layer, Saved, Shape, section
from darkrnn.layers.parameter import Parameter, Tensor
from darkrnn.layers.reduce_time import fixed_sequences
from darkrnn.layers.run import Run
from darkrnn.options import option


@section("rescale")
class Rescale(Layer):
    """A stored scale and offset for each channel. `train` fits them to a table's features or targets."""

    @dataclass(frozen=True)
    class Options:
        per_step: bool = option(False, "other values for each step of a sequence of `time_steps`")

    def build(self, inputs: Sequence[Shape]) -> Shape:
        self.looks_ahead = self.options.per_step  # it counts steps from the start of whole sequences
        shape = (self.site.time_steps,) * self.options.per_step + (inputs[0].channels,)
        self.scales = Parameter(shape, 1.0, trained=False)
        self.offsets = Parameter(shape, 0.0, trained=False)
        self.tensors = [Tensor("scales", self.scales), Tensor("offsets", self.offsets)]
        return inputs[0]

    def forward(self, inputs: Arrays, run: Run) -> tuple[Array, Saved]:
        rows: Any = None
        if self.options.per_step:
            steps = np.zeros(len(inputs[0]), int)
            steps[fixed_sequences(self, run)] = np.arange(self.site.time_steps)
            rows = run.backend.indices(steps)
        affine = Affine(self.scales.value[rows], self.offsets.value[rows])
        return run.backend.activate(inputs[0], "linear", affine), affine.gain

    def backward(self, dy: Array, gain: Saved, run: Run) -> Arrays:
        return [dy * gain[:, None, None]]
