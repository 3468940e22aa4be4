"""What holds for every section."""

from pathlib import Path

import numpy as np
import pytest
from cases import CASES, KINDS, STEPS
from helpers import model_of, randomised, write_cfg

import darkrnn
from darkrnn.backends.cpu.backend import CpuBackend
from darkrnn.backends.reference import Backend
from darkrnn.chunk import Flags
from darkrnn.data.packing import laid_out
from darkrnn.layers.base import SECTIONS
from darkrnn.loading import open_files
from darkrnn.network import Network, Pass
from darkrnn.training.freezing import modes_at

every_case = pytest.mark.parametrize("cfg", CASES.values(), ids=CASES)


def test_every_section_has_a_case():
    assert set(SECTIONS) == KINDS


def network_of(cfg, backend):
    network, rng = Network(open_files(write_cfg(cfg), None).architecture, backend), np.random.default_rng(0)
    network.initialize(0)
    for name, tensor in network.architecture.tensors.items():
        is_positive = name.endswith(("variance", "scales"))
        spread = 1 / np.sqrt(np.prod(tensor.shape[1:]) + 3)
        values = rng.uniform(0.5, 1.5, tensor.shape) if is_positive else rng.normal(0, spread, tensor.shape)
        network.write(tensor, values.astype(np.float32))
    return network


def hard_flags(network):
    """A stream that goes on from earlier state, one that restarts midway, and one with padding."""
    if "flatten" in str(network.architecture.sections):
        return Flags.whole([STEPS] * 4)
    flags = laid_out([[range(STEPS)], [range(2), range(STEPS - 2)], [range(3)], [range(STEPS)]]).flags
    flags.start[0, [0, 3]] = network.architecture.looking_ahead is not None
    return flags


class Trial:
    """A training pass whose loss is the output times fixed random numbers."""

    def __init__(self, cfg, backend):
        self.network, rng = network_of(cfg, backend), np.random.default_rng(1)
        self.flags, self.state = hard_flags(self.network), {}
        earlier, self.x = rng.standard_normal((2, self.flags.start.size, 4, 6, 2)).astype(np.float32)
        self.network.infer(earlier, Flags.whole([STEPS] * 4), self.state)
        self.statistics = {p: p.value for p in self.network.parameters if not p.trained}

    def forward(self):
        network = self.network
        for parameter in network.parameters:
            parameter.assign(self.statistics.get(parameter, parameter.value))
        x, run = network.begin(self.x, self.flags, dict(self.state))
        run.keys = np.arange(self.flags.start.size, dtype=np.uint32).reshape(self.flags.start.shape)
        self.step = Pass(network, run, modes_at(network.layers, 1, 0), [network.output], None)
        y = network.backend.to_host(self.step.forward(x)[network.output])
        present = 1 if network.architecture.output.shape.per_sequence else self.flags.has_input.reshape(-1, 1, 1, 1)
        self.dy = np.random.default_rng(2).standard_normal(y.shape) * present
        return (y * self.dy).sum()

    def gradients(self):
        backend, trained = self.network.backend, [p for p in self.network.parameters if p.trained]
        for parameter in trained:
            parameter.gradient = backend.zeros(parameter.shape)
        self.forward()
        self.step.gradients[self.network.output] = backend.from_host(self.dy)
        self.step.backward()
        return {parameter: backend.to_host(parameter.gradient) for parameter in trained}


@every_case
def test_gradients_match_finite_differences(cfg):
    trial, rng, nudge = Trial(cfg, Backend(np.float64)), np.random.default_rng(3), 1e-7
    for parameter, gradient in trial.gradients().items():
        for _ in range(2):
            direction, value = rng.standard_normal(parameter.shape), parameter.value
            losses = []
            for sign in (1, -1):
                parameter.value = value + sign * nudge * direction
                losses.append(trial.forward())
            parameter.value = value
            assert (gradient * direction).sum() == pytest.approx(
                (losses[0] - losses[1]) / (2 * nudge), rel=2e-5, abs=2e-6
            )


@every_case
def test_kernels_match_the_reference(cfg):
    exact, tuned = Trial(cfg, Backend(np.float64)), Trial(cfg, CpuBackend())
    assert tuned.forward() == pytest.approx(exact.forward(), abs=2e-3)
    expected = list(exact.gradients().values())
    for actual, wanted in zip(tuned.gradients().values(), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=3e-4 * max(np.abs(part).max() for part in expected) + 1e-6)


@every_case
def test_chunks_and_single_steps_match_the_whole(cfg):
    net, xs = randomised(model_of(cfg)), np.random.default_rng(4).standard_normal((STEPS, 2, 2, 4, 6))
    whole = net.run(xs)
    net.reset()
    if open_files(write_cfg(cfg), None).architecture.looking_ahead:
        with pytest.raises(darkrnn.DarkrnnError, match="looks ahead"):
            net.step(xs[0])
        return
    np.testing.assert_allclose(np.concatenate([net.run(xs[:2]), net.run(xs[2:])]), whole, 1e-4, 1e-4)
    state = net.new_state()
    np.testing.assert_allclose([net.step(x, state=state) for x in xs], whole, 1e-4, 1e-4)


def check_packed_streams(network, hands, x):
    layout, is_reduced = laid_out(hands), network.architecture.output.shape.per_sequence
    packed = network.infer(x[layout.rows.ravel()], layout.flags, {})[network.output]
    for number, (rows, places) in enumerate(zip((s for hand in hands for s in hand), layout.flags.sequences)):
        alone = network.infer(x[rows], Flags.whole([len(rows)]), {})[network.output]
        np.testing.assert_allclose(packed[[number] if is_reduced else places], alone, 1e-4, 1e-4)


@pytest.mark.parametrize("name", [name for name, cfg in CASES.items() if "remember_state" not in cfg])
def test_packed_streams_match_separate_runs(name):
    hands = [[range(5), range(5, 10)], [range(10, 15)]]
    if "flatten" not in CASES[name]:
        hands = [[range(3), range(3, 4), range(4, 13)], [range(13, 15), range(15, 20)]]
    check_packed_streams(
        network_of(CASES[name], CpuBackend()), hands, np.random.default_rng(5).standard_normal((20, 4, 6, 2))
    )


@every_case
def test_saving_and_loading_is_exact(cfg):
    net, path = randomised(darkrnn.load(write_cfg(cfg, "net.cfg"))), Path("net.weights")
    net.save(path)
    again = darkrnn.load("net.cfg", path)
    assert path.stat().st_size == 20 + 4 * sum(values.size for values in net.parameters().values())
    for (name, actual), (expected_name, expected) in zip(
        again.parameters().items(), net.parameters().items(), strict=True
    ):
        assert name == expected_name
        np.testing.assert_array_equal(actual, expected)


def random_network(rng):
    """Flat layers of width 3, with a feedback loop around some of them."""
    makers = [
        lambda i: f"[connected] output=3 activation=tanh batch_normalize={rng.integers(2)}",
        lambda i: f"[recurrent] output=3 cell={rng.choice(['rnn', 'lstm', 'gru'])} layers={rng.integers(1, 3)}",
        lambda i: f"[{rng.choice(['lstm', 'gru'])}] output=3",
        lambda i: "[rnn] output=3 hidden=3 activation=tanh",
        lambda i: f"[delay] from={rng.integers(i)} delay={rng.integers(1, 7)} fill=0.3",
        lambda i: f"[delay] from={rng.integers(i, count)} delay={rng.integers(1, 4)} output=3",
        lambda i: f"[shortcut] from={rng.integers(i)} activation=tanh",
    ]
    count = int(rng.integers(4, 10))
    layers = [makers[rng.integers(len(makers)) if i else 0](i) for i in range(count)]
    return f"[net] inputs=2 {' '.join(layers)} [route] layers={','.join(map(str, range(count)))}"


@pytest.mark.parametrize("seed", range(40))
def test_random_networks_do_not_depend_on_chunking_or_packing(seed):
    rng = np.random.default_rng(seed)
    cfg, xs = random_network(rng), rng.standard_normal((12, 3, 2))
    net = randomised(model_of(cfg))
    whole, states = net.run(xs), (net.new_state(), net.new_state())
    parts = np.split(xs, np.sort(rng.choice(np.arange(1, 12), 3, replace=False)))
    np.testing.assert_allclose(np.concatenate([net.run(part, states[0]) for part in parts]), whole, 1e-4, 1e-4)
    np.testing.assert_allclose([net.step(x, states[1]) for x in xs], whole, 1e-4, 1e-4)
    hands = [[range(7), range(7, 9), range(9, 20)], [range(20, 21), range(21, 36)]]
    check_packed_streams(network_of(cfg, CpuBackend()), hands, xs.reshape(-1, 1, 1, 2))
