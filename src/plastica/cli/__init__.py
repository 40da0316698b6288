"""The command line. Each command imports its work late, so that `--help` and `recipes` never wait for torch."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from plastica.errors import InputError

app = typer.Typer(
    help="Learn convolutional features by competition, without labels or backpropagation, and classify them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Data = Annotated[Path, typer.Argument(metavar="DATA", help="A folder of pictures, one picture, or an IDX images file.")]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A folder made by `plastica fit`.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Device = Annotated[str, typer.Option(help="A torch device, such as cpu or cuda.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run in that folder.")]


@app.command()
def demo(
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Keep the run in this folder.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Do the whole job on small handwritten digits, offline."""
    from plastica.cli import commands

    commands.demo(output, overwrite)


@app.command()
def fit(
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="RUN", help="The folder to make.")],
    test: Annotated[Path | None, typer.Option(metavar="DATA", help="Data to score, and never to learn from.")] = None,
    unlabelled: Annotated[
        Path | None, typer.Option(metavar="DATA", help="More samples, whose labels are not used.")
    ] = None,
    donor: Annotated[
        Path | None, typer.Option("--from", metavar="RUN", help="Keep this run's features, and fit only a readout.")
    ] = None,
    recipe: Annotated[str | None, typer.Option(metavar="NAME|FILE.toml", help="See `plastica recipes`.")] = None,
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change the recipe.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="The same seed gives the same run.")] = 0,
    device: Device = "cpu",
    overwrite: Overwrite = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with a fit that was stopped.")] = False,
    as_json: Json = False,
) -> None:
    """Learn features and a readout from class folders or an IDX file, and save the run."""
    from plastica.cli import commands

    commands.fit(
        data, output, test, unlabelled, donor, recipe, settings or [], seed, device, overwrite, resume, as_json
    )


@app.command()
def evaluate(run: Run, data: Data, device: Device = "cpu", as_json: Json = False) -> None:
    """Measure a run's accuracy on labelled data."""
    from plastica.cli import commands

    commands.evaluate(run, data, device, as_json)


@app.command()
def predict(
    run: Run,
    data: Data,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.csv", help="Else standard output.")
    ] = None,
    device: Device = "cpu",
) -> None:
    """Write each sample's label and confidence as CSV."""
    from plastica.cli import commands

    commands.predict(run, data, output, device)


@app.command()
def embed(
    run: Run,
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.npy", help="The array to write.")],
    device: Device = "cpu",
) -> None:
    """Write the features, one row for each sample, in the order that `predict` lists them."""
    from plastica.cli import commands

    commands.embed(run, data, output, device)


@app.command()
def export(
    run: Run,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .onnx or .safetensors file.")],
    test: Annotated[Path | None, typer.Option(metavar="DATA", help="Data to score the reloaded file on.")] = None,
    as_json: Json = False,
) -> None:
    """Write a run as ONNX, or as safetensors with packed integer codes, then reload and check the file."""
    from plastica.cli import commands

    commands.export_run(run, output, test, as_json)


@app.command()
def recipes(name: Annotated[str | None, typer.Argument(help="Print this one as TOML.")] = None) -> None:
    """List the recipes, or print one to edit."""
    from plastica.recipes import catalogue

    if name:
        print(catalogue.text(name), end="")
    else:
        for known in catalogue.names():
            print(f"{known:24}{catalogue.load(known).description}")


def main() -> None:
    """Bad input ends in one line and exit status 2."""
    try:
        app(prog_name="plastica")
    except InputError as error:
        _refuse(str(error))
    except OSError as error:
        _refuse(f"{error.filename or 'a file'}: {error.strerror or error}; check the path, permissions and free space")


def _refuse(message: str) -> None:
    print("plastica:", *message.splitlines(), file=sys.stderr)
    sys.exit(2)
