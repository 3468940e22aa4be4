from collections.abc import Sequence

from darkrnn.backends.operands import Affine, Array
from darkrnn.layers.base import (
    Arrays,
    Layer,
    Saved,
    Shape,
    section,
)
from darkrnn.layers.parameter import Parameter, Tensor
from darkrnn.layers.run import Run


@section("rescale")
class Rescale(Layer):
    """A stored scale and offset for each channel. `train` fits them to a table's features or targets."""

    def build(self, inputs: Sequence[Shape]) -> Shape:
        self.scales = Parameter((inputs[0].channels,), 1.0, trained=False)
        self.offsets = Parameter((inputs[0].channels,), 0.0, trained=False)
        self.tensors = [Tensor("scales", self.scales), Tensor("offsets", self.offsets)]
        return inputs[0]

    def forward(self, inputs: Arrays, run: Run) -> tuple[Array, Saved]:
        return run.backend.activate(
            inputs[0], "linear", Affine(self.scales.value[None], self.offsets.value[None])
        ), None

    def backward(self, dy: Array, saved: Saved, run: Run) -> Arrays:
        return [dy * self.scales.value]
