from collections.abc import Sequence
from dataclasses import dataclass

from darkrnn.backends.operands import Array, Window
from darkrnn.layers.base import Arrays, Layer, Saved, Shape, section
from darkrnn.layers.run import Run
from darkrnn.layers.sliding import MOST_SIZE, slid
from darkrnn.options import option


@section("upsample")
class Upsample(Layer):
    """Repeats each pixel."""

    @dataclass(frozen=True)
    class Options:
        stride: int = option(2, "times to repeat; -s sums each s x s block instead", low=-MOST_SIZE, high=MOST_SIZE)
        scale: float = option(1.0, "multiplies the output")

    def build(self, inputs: Sequence[Shape]) -> Shape:
        shape, stride = inputs[0], self.options.stride
        self.repeatable = stride > 0 and self.options.scale == 1
        if stride > 0:
            return shape._replace(height=shape.height * stride, width=shape.width * stride)
        if stride == 0:
            raise self.error("stride=0 means nothing; use 2 to double the map or -2 to halve it", "stride")
        return slid(self, shape, Window(-stride, -stride, -stride))

    def forward(self, inputs: Arrays, run: Run) -> tuple[Array, Saved]:
        (x,), stride = inputs, self.options.stride
        scaled = self._scaled(x)
        return _repeated(scaled, stride, run) if stride > 0 else _summed(scaled, -stride), x.shape

    def backward(self, dy: Array, shape: Saved, run: Run) -> Arrays:
        if self.options.stride > 0:
            return [self._scaled(_summed(dy, self.options.stride))]
        covered = _repeated(self._scaled(dy), -self.options.stride, run)
        dx = run.backend.zeros(shape)
        dx[:, : covered.shape[1], : covered.shape[2]] = covered
        return [dx]

    def _scaled(self, x: Array) -> Array:
        return x if self.options.scale == 1 else x * self.options.scale


def _repeated(x: Array, times: int, run: Run) -> Array:
    frames, height, width, channels = x.shape
    y = run.backend.empty((frames, height, times, width, times, channels))
    run.backend.copy(y, x[:, :, None, :, None])
    return y.reshape(frames, height * times, width * times, channels)


def _summed(x: Array, side: int) -> Array:
    height, width = x.shape[1] // side, x.shape[2] // side
    return x[:, : height * side, : width * side].reshape(len(x), height, side, width, side, -1).sum(axis=(2, 4))
