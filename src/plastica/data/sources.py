"""Where a command's data and labels are."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from plastica.data.tables import Columns
from plastica.errors import InputError

PATHS = "data", "test", "unlabelled", "labels"


@dataclass(frozen=True)
class Sources:
    """The files and folders that the user named."""

    data: Path
    test: Path | None = None
    unlabelled: Path | None = None
    labels: Path | None = None
    columns: Columns = field(default_factory=Columns)
    skip_bad: bool = False
    numbers: bool = False
    """Whether the labels are numbers to predict."""

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.data, self.test, self.unlabelled) if path]

    def record(self, run: Path) -> dict[str, Any]:
        """Return them for JSON, with paths that start from the `run`, so that they hold when both are moved."""
        paths = {name: path.resolve() for name in PATHS if (path := getattr(self, name))}
        near = {
            name: os.path.relpath(path, run.resolve())
            for name, path in paths.items()
            if path.drive == run.resolve().drive
        }
        return near | {"columns": self.columns, "skip_bad": self.skip_bad} if near.keys() == paths.keys() else {}

    @classmethod
    def recorded(cls, record: dict[str, Any] | None, run: Path) -> Sources:
        paths: Any = {name: (run / record[name]).resolve() for name in PATHS if record and name in record}
        if not record or not all(path.exists() for path in paths.values()):
            raise InputError(f"{run}: it does not know where its data is now; give DATA, as for `plastica fit`")
        return cls(**paths, columns=Columns(*record["columns"]), skip_bad=record["skip_bad"])
