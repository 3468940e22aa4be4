from darkrnn.backends.operands import Array
from darkrnn.layers.base import Arrays, Layer, Saved, section
from darkrnn.layers.run import Run


@section("empty")
class Empty(Layer):
    """Passes its input on."""

    repeatable = True

    def forward(self, inputs: Arrays, run: Run) -> tuple[Array, Saved]:
        return inputs[0], None

    def backward(self, dy: Array, saved: Saved, run: Run) -> Arrays:
        return [dy]
