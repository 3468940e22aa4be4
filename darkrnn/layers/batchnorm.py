from collections.abc import Sequence

from darkrnn.backends.operands import Array
from darkrnn.layers.base import Arrays, Layer, Saved, Shape, section
from darkrnn.layers.normalization import Normalization
from darkrnn.layers.parameter import Parameter, Tensor
from darkrnn.layers.run import Run
from darkrnn.options import PJREDDIE


@section("batchnorm")
class BatchNorm(Layer):
    """Batch normalisation alone. In pjreddie's dialect it has no bias."""

    def build(self, inputs: Sequence[Shape]) -> Shape:
        biases = Parameter((inputs[0].channels,), 0.0)
        self.normalization = Normalization(biases, self.site.dialect)
        self.tensors = self.normalization.tensors()
        if self.site.dialect == PJREDDIE:
            biases.trained = False
            self.borrowed = [biases]  # zeros that no file holds
        else:
            self.tensors.insert(0, Tensor("biases", biases))
        return inputs[0]

    def forward(self, inputs: Arrays, run: Run) -> tuple[Array, Saved]:
        return self.normalization.forward(inputs[0], "linear", run, shared=True)

    def backward(self, dy: Array, saved: Saved, run: Run) -> Arrays:
        return [self.normalization.backward(dy, saved, run)]
