import logging
from pathlib import Path

import click

from darkrnn.cli.common import Setup, network_options
from darkrnn.cli.export import gru_option
from darkrnn.errors import did_you_mean
from darkrnn.files import locate

log = logging.getLogger(__name__)


@click.command("import")
@click.argument("file")
@click.option("--out", required=True, metavar="PREFIX", help="Write PREFIX.cfg and PREFIX.weights.")
@click.option("--activation", metavar="NAME", help="Of an RNN, and between linear layers; or NAME,NAME for each.")
@click.option("--cfg", metavar="FILE", help="The network to fill, where the file does not tell.")
@gru_option
@network_options
def command(file: str, out: str, activation: str | None, cfg: str | None, zenu_gru: str | None, setup: Setup) -> None:
    """Read a model from PyTorch, zenu, cuDNN or ROOT TMVA."""
    from darkrnn.backends.activations import ACTIVATIONS
    from darkrnn.formats.importing import read_model

    aliases = {"sigmoid": "logistic", "silu": "swish", "identity": "linear", "none": "linear"}
    activations = [aliases.get(name, name) for name in activation.lower().split(",")] if activation else []
    if (unknown := next((name for name in activations if name not in ACTIVATIONS), None)) is not None:
        raise click.UsageError(f"unknown activation {unknown}{did_you_mean(unknown, ACTIVATIONS)}")
    architecture = read_model(locate(file), locate(cfg) if cfg else None, activations, zenu_gru).write(out)
    log.info(f"Wrote {Path(out)}.cfg and .weights: {' '.join(f'[{layer.kind}]' for layer in architecture.layers)}")
