"""Darknet's activations, and three of TMVA's, in array code, each with its true gradient."""

from collections.abc import Callable
from typing import Any, NamedTuple

from darkrnn.backends.operands import Array


class Activation(NamedTuple):
    forward: Callable[[Any, Array], Array]  # (xp, x)
    backward: Callable[[Any, Array, Array], Array]  # (xp, x, dy)


def logistic(xp: Any, x: Array) -> Array:
    return 0.5 + 0.5 * xp.tanh(0.5 * x)  # cannot overflow


def _elementwise(value: Callable[[Any, Array], Array], slope: Callable[[Any, Array], Array]) -> Activation:
    return Activation(value, lambda xp, x, dy: (dy * slope(xp, x)).astype(dy.dtype, copy=False))


def _hinge(below: float, above: float = 1.0) -> Activation:
    return _elementwise(
        lambda xp, x: xp.where(x > 0, above * x, below * x), lambda xp, x: xp.where(x > 0, above, below)
    )


def _clamp(low: float, high: float, outside: float = 0.0, inside: float = 1.0, offset: float = 0.0) -> Activation:
    return _elementwise(
        lambda xp, x: (inside - outside) * xp.clip(x, low, high) + outside * x + offset,
        lambda xp, x: xp.where((x > low) & (x < high), inside, outside),
    )


def _exponential(scale: float, alpha: float) -> Activation:
    return _elementwise(
        lambda xp, x: scale * xp.where(x >= 0, x, alpha * xp.expm1(xp.minimum(x, 0))),
        lambda xp, x: scale * xp.where(x >= 0, 1, alpha * xp.exp(xp.minimum(x, 0))),
    )


def _gated(gate: Callable[[Any, Array], Array], gate_slope: Callable[[Any, Array, Array], Array]) -> Activation:
    """x * gate(x); `gate_slope` also gets the gate's value."""

    def slope(xp: Any, x: Array) -> Array:
        opened = gate(xp, x)
        return opened + x * gate_slope(xp, x, opened)

    return _elementwise(lambda xp, x: x * gate(xp, x), slope)


def _stair(xp: Any, x: Array) -> Array:
    whole = xp.floor(x)
    return xp.floor(x / 2) + whole % 2 * (x - whole)


def _channel_shares(weight: Callable[[Any, Array], Array], slope: Callable[[Array, Array], Array]) -> Activation:
    def forward(xp: Any, x: Array) -> Array:
        weights = weight(xp, x)
        return weights / (1e-4 + weights.sum(axis=-1, keepdims=True))

    def backward(xp: Any, x: Array, dy: Array) -> Array:
        weights = weight(xp, x)
        total = 1e-4 + weights.sum(axis=-1, keepdims=True)
        return slope(x, weights) * (dy - (dy * weights).sum(axis=-1, keepdims=True) / total) / total

    return Activation(forward, backward)


def _after_subtracting_maximum(inner: Activation) -> Activation:
    def backward(xp: Any, x: Array, dy: Array) -> Array:
        shifted = x - x.max(axis=-1, keepdims=True)
        dx = inner.backward(xp, shifted, dy)
        is_largest = xp.arange(x.shape[-1]) == x.argmax(axis=-1)[..., None]
        return dx - is_largest * dx.sum(axis=-1, keepdims=True)

    return Activation(lambda xp, x: inner.forward(xp, x - x.max(axis=-1, keepdims=True)), backward)


_channel_softmax = _channel_shares(lambda xp, x: xp.exp(x), lambda x, weights: weights)

ACTIVATIONS: dict[str, Activation] = {
    "linear": Activation(lambda xp, x: x, lambda xp, x, dy: dy),
    "relu": _hinge(0.0),
    "leaky": _hinge(0.1),
    "revleaky": _hinge(0.1),
    "relie": _hinge(0.01),
    "ramp": _hinge(0.1, 1.1),
    "logistic": _elementwise(logistic, lambda xp, x: logistic(xp, x) * logistic(xp, -x)),
    "loggy": _elementwise(lambda xp, x: xp.tanh(x / 2), lambda xp, x: (1 - xp.tanh(x / 2) ** 2) / 2),
    "tanh": _elementwise(lambda xp, x: xp.tanh(x), lambda xp, x: 1 - xp.tanh(x) ** 2),
    "elu": _exponential(1.0, 1.0),
    "selu": _exponential(1.0507, 1.6732),
    "hardtan": _clamp(-1, 1),
    "relu6": _clamp(0, 6),
    "lhtan": _clamp(0, 1, outside=0.001),
    "plse": _clamp(-4, 4, outside=0.01, inside=0.125, offset=0.5),
    "stair": _elementwise(_stair, lambda xp, x: xp.floor(x) % 2),
    "gelu": _gated(
        lambda xp, x: logistic(xp, 2 * (0.797885 * x + 0.035677 * x**3)),
        lambda xp, x, gate: gate * (1 - gate) * 2 * (0.797885 + 3 * 0.035677 * x**2),
    ),
    "swish": _gated(logistic, lambda xp, x, gate: gate * (1 - gate)),
    "mish": _gated(lambda xp, x: xp.tanh(xp.logaddexp(0, x)), lambda xp, x, gate: (1 - gate**2) * logistic(xp, x)),
    "hard_mish": _gated(lambda xp, x: xp.clip(1 + x / 2, 0, 1), lambda xp, x, gate: ((x > -2) & (x <= 0)) / 2),
    "abs": _hinge(-1.0),
    "softsign": _elementwise(lambda xp, x: x / (1 + abs(x)), lambda xp, x: (1 + abs(x)) ** -2),
    "gauss": _elementwise(lambda xp, x: xp.exp(-x * x), lambda xp, x: -2 * x * xp.exp(-x * x)),
    "normalize_channels": _channel_shares(lambda xp, x: xp.maximum(x, 0), lambda x, weights: x > 0),
    "normalize_channels_softmax": _channel_softmax,
    "normalize_channels_softmax_maxval": _after_subtracting_maximum(_channel_softmax),
}

# Their slope depends only on a sign that they keep, so the output can stand in for the input in a backward pass.
SIGN_KEEPING = frozenset({"linear", "relu", "leaky", "revleaky", "relie", "ramp"})
