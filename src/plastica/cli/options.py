"""The arguments and options that commands share."""

from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated, Any

import typer

Data = Annotated[
    Path, typer.Argument(metavar="DATA", help="A folder, or a file of samples: .npy, .npz, IDX and others.")
]
Several = Annotated[list[Path], typer.Argument(metavar="DATA...", help="Folders or files, one or many.")]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A folder made by `plastica fit`, or an export.")]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A folder made by `plastica fit`.")]
Test = Annotated[Path | None, typer.Option(metavar="DATA", help="Data to score, and never to learn from.")]
Unlabelled = Annotated[
    Path | None, typer.Option(metavar="DATA", help="More samples, whose folders' names are not used.")
]
Labels = Annotated[Path | None, typer.Option(metavar="TABLE", help="A CSV, TSV or xlsx table of files and labels.")]
LabelColumn = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The heading of the labels, if it is in doubt.")
]
Group = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Keep each patient or plate on one side in validation.")
]
Layout = Annotated[str | None, typer.Option(metavar="AXES", help="The order of an array's axes, such as NHWC or NCL.")]
Split = Annotated[str | None, typer.Option(metavar="NAME", help="Of data that has splits: train, val or test.")]
SkipBad = Annotated[bool, typer.Option("--skip-bad", help="Go on without the files that cannot be read.")]
RecipeName = Annotated[str | None, typer.Option(metavar="NAME|FILE.toml", help="See `plastica recipes`.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change the recipe.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Device = Annotated[str, typer.Option(help="cpu, cuda, mps, or auto for the best one here.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on with a fit that was stopped.")]
Seed = Annotated[int, typer.Option(min=0, max=2**63 - 1, help="The same seed gives the same result.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run in that folder.")]
Replace = Annotated[bool, typer.Option("--overwrite", help="Replace a file that is not plastica's unchanged output.")]


class Kind(StrEnum):
    classification = auto()
    regression = auto()


Task = Annotated[Kind, typer.Option(help="Whether the labels are classes, or numbers to predict.")]


def written_to(metavar: str, purpose: str) -> Any:
    return typer.Option("--output", "-o", metavar=metavar, help=purpose)
