"""The benchmark's networks as a careful PyTorch user would write them: channels-last, fused gates, nn.LSTM."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from darkrnn.parser import Architecture

Parameters = Mapping[str, np.ndarray]


def _joined(parameters: Parameters, blocks: list[str], name: str) -> Tensor:
    return torch.tensor(np.concatenate([parameters[f"{block}.{name}"] for block in blocks]))


def _block(parameters: Parameters, blocks: list[str], options: Any) -> nn.Sequential:
    weights = _joined(parameters, blocks, "weights")
    normalises = options.batch_normalize
    convolution = nn.Conv2d(
        weights.shape[1], len(weights), options.size, options.stride, options.size // 2, bias=not normalises
    )
    convolution.weight.data = weights
    last = nn.BatchNorm2d(len(weights)) if normalises else convolution
    assert last.bias is not None
    last.bias.data = _joined(parameters, blocks, "biases")
    return nn.Sequential(convolution, last) if normalises else nn.Sequential(convolution)


class ConvLstm(nn.Module):
    def __init__(self, parameters: Parameters, index: int, options: Any, steps: int) -> None:
        super().__init__()
        self.from_input, self.from_hidden = (
            _block(parameters, [f"{index}.{side}{gate}" for gate in "fiog"], options) for side in "UW"
        )
        self.steps, self.state = steps, list[Tensor]()

    def forward(self, x: Tensor) -> Tensor:
        outputs = []
        for sums in self.from_input[0](x).chunk(self.steps):  # one product for all steps; statistics for each
            hidden, cell = self.state or [torch.zeros_like(sums.chunk(4, 1)[0])] * 2
            gates, candidate = (self.from_input[1](sums) + self.from_hidden(hidden)).split(3 * cell.shape[1], 1)
            forget, enter, out = gates.sigmoid().chunk(3, 1)
            cell = forget * cell + enter * candidate.tanh()
            self.state = [out * cell.tanh(), cell.clamp(-32, 32)]
            outputs.append(self.state[0])
        self.state = [part.detach() for part in self.state]
        return torch.cat(outputs)


class VideoNetwork(nn.Sequential):
    """Its output is the head's input."""

    def __init__(self, architecture: Architecture, parameters: Parameters) -> None:
        super().__init__()
        for layer in architecture.layers[:-1]:
            if layer.kind == "maxpool":
                self.append(nn.MaxPool2d(2))
            elif layer.kind == "conv_lstm":
                self.append(ConvLstm(parameters, layer.index, layer.options, architecture.settings.time_steps))
            else:
                self.extend(_block(parameters, [str(layer.index)], layer.options))
                self.extend([nn.LeakyReLU(0.1, inplace=True)] if layer.options.activation == "leaky" else [])
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def folded(self) -> "VideoNetwork":
        """For inference, one frame at a time."""
        for sequence in [module for module in self.eval().modules() if isinstance(module, nn.Sequential)]:
            for place, module in enumerate(list(sequence)):
                if isinstance(module, nn.BatchNorm2d):
                    sequence[place - 1] = fuse_conv_bn_eval(sequence[place - 1], module)
                    sequence[place] = nn.Identity()
                elif isinstance(module, ConvLstm):
                    module.steps = 1
        return self


def yolo_loss(logits: Tensor, truth: Tensor, anchors: Tensor, ignore_thresh: float) -> tuple[Tensor, Tensor]:
    """For one class: a loss whose gradient is Darknet's delta, and the figure that Darknet prints; both per frame."""
    x = logits.permute(0, 2, 3, 1).unflatten(3, (len(anchors), 6))
    grid = torch.tensor(x.shape[2:0:-1], device=x.device)
    with torch.no_grad():
        y = torch.cat([x[..., :2].sigmoid(), x[..., 2:4], x[..., 4:].sigmoid()], -1)
        cells = torch.stack(
            torch.meshgrid(*(torch.arange(n, device=x.device) for n in x.shape[2:0:-1]), indexing="xy"), -1
        )
        centres = ((cells[:, :, None] + y[..., :2]) / grid).flatten(1, 3)[:, :, None]
        sizes = (y[..., 2:4].exp() * anchors).flatten(1, 3)[:, :, None]
        true_centres, true_sizes = truth[:, None, :, :2], truth[:, None, :, 2:4]
        sides = torch.minimum(centres + sizes / 2, true_centres + true_sizes / 2) - torch.maximum(
            centres - sizes / 2, true_centres - true_sizes / 2
        )
        shared = sides.clamp(min=0).prod(-1)
        best = (shared / (sizes.prod(-1) + true_sizes.prod(-1) - shared)).amax(-1).view(x.shape[:4])
        delta = torch.zeros_like(y)
        delta[..., 4] = -y[..., 4] * ~((best > ignore_thresh) & (y[..., 5] > 0.25))
        frames, slots = (truth[..., 2] > 0).nonzero(as_tuple=True)
        boxes = truth[frames, slots]
        shared = torch.minimum(boxes[:, None, 2:4], anchors).prod(-1)
        chosen = (shared / (boxes[:, 2:4].prod(-1, True) + anchors.prod(-1) - shared)).argmax(1)
        cell = (boxes[:, :2] * grid).long()
        place = frames, cell[:, 1], cell[:, 0], chosen
        target = torch.cat([boxes[:, :2] * grid - cell, (boxes[:, 2:4] / anchors[chosen]).log()], 1)
        delta[..., :4].index_put_(
            place, 0.75 * (2 - boxes[:, 2:4].prod(-1, True)) * (target - y[place][:, :4]), accumulate=True
        )
        delta[..., 4:][place] = 1 - y[place][:, 4:]
    return -(x * delta).sum() / len(x), delta.square().sum() / len(x)


class CharNetwork(nn.Module):
    def __init__(self, parameters: Parameters) -> None:
        super().__init__()
        self.inputs, width = parameters["0.Ui.weights"].shape[::-1]
        self.lstm = nn.LSTM(self.inputs, width, 2)
        self.out = nn.Linear(width, self.inputs)
        self.lstm.load_state_dict(
            {
                f"{theirs}_{part}_l{depth}": _joined(parameters, [f"{depth}.{side}{gate}" for gate in "ifgo"], ours)
                for depth in (0, 1)
                for part, side in (("ih", "U"), ("hh", "W"))
                for theirs, ours in (("weight", "weights"), ("bias", "biases"))
            }
        )
        self.out.load_state_dict(
            {"weight": _joined(parameters, ["2"], "weights"), "bias": _joined(parameters, ["2"], "biases")}
        )
        self.state: tuple[Tensor, ...] | None = None

    def forward(self, tokens: Tensor) -> Tensor:
        hidden, state = self.lstm(functional.one_hot(tokens, self.inputs).float(), self.state)
        self.state = tuple(part.detach() for part in state)
        return self.out(hidden)


def fused_sgd(network: nn.Module, architecture: Architecture) -> torch.optim.SGD:
    s, parameters = architecture.settings, list(network.parameters())
    groups = [
        {"params": [p for p in parameters if (p.ndim > 1) == decays], "weight_decay": s.decay * decays}
        for decays in (True, False)
    ]
    return torch.optim.SGD(groups, s.learning_rate, s.momentum, fused=True)
