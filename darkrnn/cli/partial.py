from pathlib import Path

import click

from darkrnn.cli.common import Setup, network_options
from darkrnn.errors import DarkrnnError


@click.command("partial")
@click.argument("cfg")
@click.argument("weights")
@click.argument("out")
@click.argument("count", type=click.IntRange(0), metavar="N")
@network_options
def command(cfg: str, weights: str, out: str, count: int, setup: Setup) -> None:
    """Save the weights of the first N layers, to start another network from."""
    from darkrnn.weights import read_spans, starting_spans, write_weights

    files = setup.open(cfg, weights)
    assert files.weights
    layers = files.architecture.layers
    if count > len(layers):
        raise DarkrnnError(f"{files.cfg}: there are only {len(layers)} layers; ask for no more")
    spans = [span for span in starting_spans(files.weights, layers) if span.layer.index < count]
    held = {span.tensor for span in spans}
    if lacking := next((layer for layer in layers[:count] if not held.issuperset(layer.tensors)), None):
        raise DarkrnnError(
            f"{files.weights.path}: there are no weights for {lacking}; ask for {lacking.index} layers or fewer"
        )
    write_weights(Path(out), files.weights.header._replace(seen=0), read_spans(files.weights, spans))
