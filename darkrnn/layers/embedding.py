from collections.abc import Sequence
from dataclasses import dataclass

from darkrnn.backends.operands import Array
from darkrnn.chunk import OneHot
from darkrnn.layers.base import Arrays, Layer, Saved, Shape, flattened, section, unflattened
from darkrnn.layers.parameter import Parameter, Tensor
from darkrnn.layers.run import Run
from darkrnn.layers.sliding import width_option


@section("embedding")
class Embedding(Layer):
    """Looks up a vector for each token. An input that is not one-hot mixes the vectors."""

    takes_one_hot = True
    resizable = False

    @dataclass(frozen=True)
    class Options:
        output: int = width_option("length of a vector")

    def build(self, inputs: Sequence[Shape]) -> Shape:
        self.input_shape = inputs[0]
        self.table = Parameter((inputs[0].size, self.options.output), self.site.init, decays=True)
        self.tensors = [Tensor("weights", self.table)]
        return inputs[0].flat(self.options.output)

    def forward(self, inputs: Arrays, run: Run) -> tuple[Array, Saved]:
        (x,) = inputs
        if isinstance(x, OneHot):
            return run.backend.take_rows(self.table.value, x.indices)[:, None, None], x
        return flattened(x) @ self.table.value, x

    def backward(self, dy: Array, x: Saved, run: Run) -> Arrays:
        dy = dy.reshape(len(dy), -1)
        if run.learning and isinstance(x, OneHot):
            run.backend.add_rows(self.table.gradient, x.indices, dy)
        elif run.learning:
            self.table.gradient += flattened(x).reshape(len(dy), -1).T @ dy
        return [unflattened(dy @ self.table.value.T, self.input_shape[:3]) if run.propagating else None]
