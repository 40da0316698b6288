"""The command line. Each command imports its work late, so that `--help` and `recipes` never wait for torch."""

import atexit
import gc
import io
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from plastica.cli.options import (
    Data,
    Device,
    Group,
    Json,
    Kind,
    LabelColumn,
    Labels,
    Layout,
    Overwrite,
    RecipeName,
    Replace,
    Resume,
    Run,
    RunFolder,
    Seed,
    Settings,
    Several,
    SkipBad,
    Split,
    Task,
    Test,
    Unlabelled,
    written_to,
)
from plastica.errors import InputError

app = typer.Typer(
    help="Learn convolutional features by competition, without labels or backpropagation, and classify them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("plastica", version("plastica"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@contextmanager
def _loading() -> Iterator[None]:
    """Import without garbage collection, whose searches of new modules would take a fifth of a short command."""
    if "torch" in sys.modules:
        yield
        return
    # Triton, which torch's optimisers load, prints pages about leaks unless it is collected.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@app.command()
def demo(
    output: Annotated[Path | None, written_to("RUN", "Keep the run in this folder.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Do the whole job on small handwritten digits, offline."""
    with _loading():
        from plastica.cli import fitting

    fitting.demo(output, overwrite)


@app.command()
def inspect(
    data: Data,
    labels: Labels = None,
    label_column: LabelColumn = None,
    group: Group = None,
    task: Task = Kind.classification,
    test: Test = None,
    unlabelled: Unlabelled = None,
    layout: Layout = None,
    recipe: RecipeName = None,
    settings: Settings = None,
    output: Annotated[Path | None, written_to("FILE.png", "The contact sheet; else a temporary file.")] = None,
    overwrite: Replace = False,
    as_json: Json = False,
) -> None:
    """Show what is in the data, what is wrong with it, and what a fit will need."""
    with _loading():
        from plastica.cli import fitting
        from plastica.data.sources import Columns, Sources

    sources = Sources(data, test, unlabelled, labels, Columns(label_column, group), numbers=task == Kind.regression)
    fitting.inspect(sources, fitting.Start(recipe, settings or [], layout), output, overwrite, as_json)


@app.command()
def fit(
    data: Data,
    output: Annotated[Path, written_to("RUN", "The folder to make.")],
    labels: Labels = None,
    label_column: LabelColumn = None,
    group: Group = None,
    task: Task = Kind.classification,
    test: Test = None,
    unlabelled: Unlabelled = None,
    layout: Layout = None,
    skip_bad: SkipBad = False,
    source_run: Annotated[
        Path | None, typer.Option("--from", metavar="RUN", help="Keep this run's features, and fit only a readout.")
    ] = None,
    recipe: RecipeName = None,
    settings: Settings = None,
    seed: Seed = 0,
    device: Device = "cpu",
    overwrite: Overwrite = False,
    resume: Resume = False,
    as_json: Json = False,
) -> None:
    """Learn features and a readout, measure them, and save the run with its report."""
    with _loading():
        from plastica.cli import fitting
        from plastica.data.sources import Columns, Sources

    sources = Sources(data, test, unlabelled, labels, Columns(label_column, group), skip_bad, task == Kind.regression)
    start = fitting.Start(recipe, settings or [], layout, source_run)
    fitting.fit(sources, start, output, as_json, seed=seed, device=device, overwrite=overwrite, resume=resume)


@app.command()
def prune(
    run: RunFolder,
    data: Annotated[Path | None, typer.Argument(metavar="[DATA]", help="Else that of the run's own fit.")] = None,
    output: Annotated[Path | None, written_to("RUN", "The folder to make; else RUN-pruned.")] = None,
    speed_up: Annotated[float, typer.Option(help="How many times as fast prediction should become.")] = 3.0,
    labels: Labels = None,
    label_column: LabelColumn = None,
    group: Group = None,
    test: Test = None,
    unlabelled: Unlabelled = None,
    layout: Layout = None,
    skip_bad: SkipBad = False,
    settings: Settings = None,
    device: Device = "cpu",
    overwrite: Overwrite = False,
    resume: Resume = False,
    as_json: Json = False,
) -> None:
    """Drop the units that the task does not need, and refit."""
    with _loading():
        from plastica.cli import fitting
        from plastica.data.sources import Columns, Sources

    if not data and (labels or label_column or group or test or unlabelled):
        raise InputError("these options go with DATA; give it too")
    sources = Sources(data, test, unlabelled, labels, Columns(label_column, group), skip_bad) if data else None
    start = fitting.Start(None, settings or [], layout, run, speed_up)
    fitting.prune(run, sources, start, output, as_json, device=device, overwrite=overwrite, resume=resume)


@app.command()
def evaluate(
    run: Run,
    data: Data,
    labels: Labels = None,
    label_column: LabelColumn = None,
    group: Group = None,
    layout: Layout = None,
    split: Split = None,
    skip_bad: SkipBad = False,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Measure a run's accuracy on labelled data."""
    with _loading():
        from plastica.cli import using
        from plastica.data.sources import Columns, Sources

    sources = Sources(data, labels=labels, columns=Columns(label_column, group), skip_bad=skip_bad)
    using.evaluate(run, sources, layout, split, device, as_json)


@app.command()
def robustness(
    run: RunFolder,
    data: Data,
    surrogates: Annotated[
        list[Path] | None, typer.Option("--surrogate", metavar="RUN", help="A run whose attacks are transferred.")
    ] = None,
    epsilon: Annotated[float, typer.Option(help="How far an attack may move a value, in 255ths of the range.")] = 2.0,
    samples: Annotated[int, typer.Option(min=1, help="How many to take from DATA.")] = 200,
    queries: Annotated[int, typer.Option(min=1, help="For each sample, in the attack without gradients.")] = 1000,
    labels: Labels = None,
    label_column: LabelColumn = None,
    layout: Layout = None,
    split: Split = None,
    seed: Seed = 0,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Measure a run's accuracy under noise, blur and attacks."""
    with _loading():
        from plastica.cli import using
        from plastica.data.sources import Columns, Sources

    sources = Sources(data, labels=labels, columns=Columns(label_column))
    options = {"epsilon": epsilon / 255, "samples": samples, "queries": queries, "seed": seed}
    using.measure_robustness([run, *(surrogates or [])], sources, layout, split, device, as_json, **options)


@app.command()
def predict(
    run: Run,
    data: Several,
    output: Annotated[Path | None, written_to("FILE.csv", "Else standard output.")] = None,
    layout: Layout = None,
    split: Split = None,
    skip_bad: SkipBad = False,
    windows: Annotated[bool, typer.Option("--windows", help="A row for each window of a long recording.")] = False,
    device: Device = "cpu",
    overwrite: Replace = False,
) -> None:
    """Write each sample's label and confidence as CSV, and whether it is unfamiliar."""
    with _loading():
        from plastica.cli import using

    using.predict(run, data, output, windows, device, overwrite, layout=layout, split=split, skip_bad=skip_bad)


@app.command()
def embed(
    run: Run,
    data: Several,
    output: Annotated[Path, written_to("FILE.npy", "The array to write.")],
    layout: Layout = None,
    split: Split = None,
    skip_bad: SkipBad = False,
    device: Device = "cpu",
    overwrite: Replace = False,
) -> None:
    """Write the features, one row for each sample, in the order that `predict` lists them."""
    with _loading():
        from plastica.cli import using

    using.embed(run, data, output, device, overwrite, layout=layout, split=split, skip_bad=skip_bad)


@app.command()
def explain(
    run: RunFolder,
    data: Several,
    output: Annotated[Path, written_to("FOLDER", "Where the pictures go.")],
    layout: Layout = None,
    split: Split = None,
    skip_bad: SkipBad = False,
    device: Device = "cpu",
    overwrite: Replace = False,
) -> None:
    """Draw each sample with the evidence for its label over it."""
    with _loading():
        from plastica.cli import using

    using.explain(run, data, output, device, overwrite, layout=layout, split=split, skip_bad=skip_bad)


@app.command()
def export(
    run: RunFolder,
    output: Annotated[Path, written_to("FILE", "A .onnx or .safetensors file.")],
    test: Annotated[Path | None, typer.Option(metavar="DATA", help="Data to score the reloaded file on.")] = None,
    labels: Labels = None,
    label_column: LabelColumn = None,
    overwrite: Replace = False,
    as_json: Json = False,
) -> None:
    """Write a run as ONNX, or as safetensors with packed integer codes, then reload and check the file."""
    with _loading():
        from plastica.cli import using
        from plastica.data.sources import Columns, Sources

    using.export_run(
        run, output, Sources(test, labels=labels, columns=Columns(label_column)) if test else None, overwrite, as_json
    )


@app.command()
def recipes(name: Annotated[str | None, typer.Argument(help="Print this one as TOML.")] = None) -> None:
    """List the recipes, or print one to edit."""
    from plastica.recipes import files

    if name:
        print(files.text(name), end="")
    else:
        for known in files.names():
            print(f"{known:24}{tomllib.loads(files.text(known))['description']}")


def main() -> None:
    """Run the command line. Bad input ends in one line and exit status 2."""
    # Redirected on Windows, the streams have a code page that lacks most letters.
    for stream, errors in (sys.stdout, "surrogateescape"), (sys.stderr, "backslashreplace"):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=errors)
    try:
        app(prog_name="plastica")
    except InputError as error:
        _refuse(str(error), *getattr(error, "__notes__", ()))
    except MemoryError:
        _refuse("memory ran out; close other programs, or use --recipe fast, then repeat the command with --resume")
    except OSError as error:
        _refuse(f"{error.filename or 'a file'}: {error.strerror or error}; check the path, permissions and free space")


def _refuse(message: str, *details: str) -> None:
    print("plastica:", *message.splitlines(), file=sys.stderr)
    for line in details:
        print(f"  {line}", file=sys.stderr)
    sys.exit(2)
