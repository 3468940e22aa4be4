from pathlib import Path

import click

from darkrnn.cli.common import Setup, network_options, write_text
from darkrnn.errors import DarkrnnError
from darkrnn.files import replacing


@click.command("predict")
@click.argument("cfg")
@click.argument("weights")
@click.argument("source", metavar="INPUT")
@click.option("--out", required=True, metavar="FILE", help="A .npy file of the last layer's outputs, or CSV.")
@network_options
def command(cfg: str, weights: str, source: str, out: str, setup: Setup) -> None:
    """Classify or predict from a table, an array, images or clips."""
    files, path = setup.open(cfg, weights), Path(source)
    import numpy as np

    from darkrnn.tasks.choose import TABLE_SUFFIXES, check_command
    from darkrnn.tasks.images.predict import Prediction as ImagePrediction
    from darkrnn.tasks.sequences.predict import Prediction as TablePrediction
    from darkrnn.tasks.spreadsheet import csv_text

    if path.suffix.lower() not in (".npy", ".npz"):  # any network can take an array
        check_command(files, "predict", is_table=path.suffix.lower() in TABLE_SUFFIXES)
    if Path(out).resolve() == path.resolve():
        raise DarkrnnError(f"{out}: the output would replace the input; choose another name")
    is_table = path.suffix.lower() in TABLE_SUFFIXES or files.architecture.input_shape[:2] == (1, 1)
    prediction = (TablePrediction if is_table else ImagePrediction)(files, setup.load(files), path)
    if Path(out).suffix.lower() != ".npy":
        write_text(out, csv_text(prediction.rows()))
        return
    with replacing(Path(out)) as temporary, temporary.open("wb") as file:
        np.save(file, prediction.array())
