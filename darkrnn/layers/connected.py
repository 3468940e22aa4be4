from collections.abc import Sequence
from dataclasses import dataclass

from darkrnn.backends.operands import Array
from darkrnn.chunk import OneHot
from darkrnn.layers.base import INPUT, Arrays, Layer, Saved, Shape, activation_option, flattened, section, unflattened
from darkrnn.layers.block import Block, Recipe
from darkrnn.layers.embedding import Embedding
from darkrnn.layers.run import Run
from darkrnn.layers.sliding import width_option
from darkrnn.options import LayerRef, option


@section("connected")
class Connected(Layer):
    """A matrix times the flattened input, then batch normalisation or a bias, then an activation."""

    takes_one_hot = True
    resizable = False

    @dataclass(frozen=True)
    class Options:
        output: int = width_option("outputs")
        activation: str = activation_option("logistic")
        batch_normalize: bool = option(False, "normalise before the activation")
        tied: LayerRef | None = option(None, "use the table of that [embedding] as the matrix")

    def build(self, inputs: Sequence[Shape]) -> Shape:
        o, self.input_shape = self.options, inputs[0]
        self.block = Block(Recipe(self.site, None, o.activation, o.batch_normalize), inputs[0].size, o.output)
        if o.tied is not None:
            other = self.site.earlier[o.tied] if o.tied != INPUT else None
            if not isinstance(other, Embedding) or other.table.shape != self.block.weights.shape:
                raise self.error(
                    f"tied must name an [embedding] of {o.output} tokens and output={inputs[0].size}", "tied"
                )
            self.block.share(other.table)
            self.borrowed = [other.table]
        self.tensors = [tensor for tensor in self.block.tensors() if tensor.parameter not in self.borrowed]
        self.multiply_adds, self.repeatable = self.block.size, inputs[0][:2] == (1, 1)
        return inputs[0].flat(o.output)

    def forward(self, inputs: Arrays, run: Run) -> tuple[Array, Saved]:
        return self.block.forward(inputs[0] if isinstance(inputs[0], OneHot) else flattened(inputs[0]), run)

    def backward(self, dy: Array, saved: Saved, run: Run) -> Arrays:
        dx = self.block.backward(dy, saved, run, run.propagating)
        return [unflattened(dx, self.input_shape[:3]) if run.propagating else None]
