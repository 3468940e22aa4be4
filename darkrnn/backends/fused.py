"""Normalisation and activation in one pass, for the backends whose kernels for it take the same arguments."""

from collections.abc import Mapping
from typing import Any, ClassVar

from darkrnn.backends.operands import Affine, Array
from darkrnn.backends.reference import Backend


class FusedBackend(Backend):
    codes: ClassVar[Mapping[str, int]]  # of the activations that the kernels know

    def _dense(self, x: Array) -> Array:
        """Kernels see only an address, so everything they get passes through here."""
        raise NotImplementedError

    def _constant(self, value: float, runs: int, channels: int) -> Array:
        raise NotImplementedError

    def _over_runs(self, kernel: str, x: Array, runs: int, *arguments: Any) -> None:
        """Launches a kernel over x, read as equal runs of rows."""
        raise NotImplementedError

    def _sum_over_runs(self, kernel: str, x: Array, runs: int, *arguments: Any) -> tuple[Array, Array]:
        """The same for a kernel that makes two sums, each (runs, C)."""
        raise NotImplementedError

    def _coefficients(self, affine: Affine | None, gain: float, runs: int, channels: int) -> tuple[Array, Array]:
        if affine is None:
            return self._constant(gain, runs, channels), self._constant(0.0, runs, channels)
        return self._dense(affine.gain), self._dense(affine.shift)

    def _needs_no_kernel(self, activation: str, affine: Affine | None) -> bool:
        return activation not in self.codes or (activation == "linear" and affine is None)

    def moments(self, x: Array, runs: int) -> tuple[Array, Array]:
        rows = self._dense(x).reshape(runs, -1, x.shape[-1])
        count = rows.shape[1]
        centre = self._dense(rows[:, count // 14 :: -(-count // 7)].mean(axis=1))  # so that the squares stay small
        total, squares = self._sum_over_runs("sum_deviations", rows, runs, rows, centre)
        offset = total / count
        return centre + offset, self.xp.maximum(squares / count - offset * offset, 0)

    def activate(self, x: Array, activation: str, affine: Affine | None = None) -> Array:
        if self._needs_no_kernel(activation, affine):
            return super().activate(x, activation, affine)
        y = self.empty(x.shape)
        gain, shift = self._coefficients(affine, 1.0, 1, x.shape[-1])
        self._over_runs("activate", x, len(gain), y, self._dense(x), gain, shift, self.codes[activation])
        return y

    def activation_gradient(
        self, dy: Array, x: Array, activation: str, affine: Affine | None = None, plus: Affine | None = None
    ) -> Array:
        if self._needs_no_kernel(activation, affine):
            return super().activation_gradient(dy, x, activation, affine, plus)
        dx, channels = self.empty(x.shape), x.shape[-1]
        runs = max(len(a.gain) if a else 1 for a in (affine, plus))
        maps = *self._coefficients(affine, 1.0, runs, channels), *self._coefficients(plus, 0.0, runs, channels)
        arrays = dx, self._dense(dy), self._dense(x), *maps
        self._over_runs("activation_gradient", x, runs, *arrays, self.codes[activation])
        return dx

    def gradient_sums(self, dy: Array, x: Array, activation: str, affine: Affine, mean: Array) -> tuple[Array, Array]:
        if activation not in self.codes:
            return super().gradient_sums(dy, x, activation, affine, mean)
        arrays = map(self._dense, (dy, x, *affine, mean))
        return self._sum_over_runs("sum_gradients", x, len(mean), *arrays, self.codes[activation])
