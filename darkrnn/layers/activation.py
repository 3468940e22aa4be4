from dataclasses import dataclass

from darkrnn.backends.operands import Array
from darkrnn.layers.base import Arrays, Layer, Saved, activation_option, section
from darkrnn.layers.run import Run


@section("activation")
class Activation(Layer):
    """An activation alone."""

    repeatable = True

    @dataclass(frozen=True)
    class Options:
        activation: str = activation_option("linear")

    def forward(self, inputs: Arrays, run: Run) -> tuple[Array, Saved]:
        return run.backend.activate(inputs[0], self.options.activation), inputs[0]

    def backward(self, dy: Array, x: Saved, run: Run) -> Arrays:
        return [run.backend.activation_gradient(dy, x, self.options.activation)]
