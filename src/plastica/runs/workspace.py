"""A run while it is being made: locked against a second fit, resumable, and never half there.

Work happens in RUN/unfinished. The finished files move up one by one, run.json last; a folder without it is no run.
An earlier run's files move down first, and come back if anything fails.
"""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from plastica.errors import InputError
from plastica.files import digest, flush, staged
from plastica.runs.folder import FILES, LABEL_NEXT, MANIFEST, UNFINISHED

LOCK, PLAN, CHECKPOINT = "lock", "plan.json", "checkpoint.safetensors"
MOVING, MOVED = "moving", "moved"
"""The folder that holds an earlier run's files: while they move in or out, and once it has them all."""
IGNORED = ".DS_Store", "Thumbs.db", "desktop.ini", "._", "~$", ".~lock."
"""How the files start that macOS, Windows and spreadsheets put beside others."""


class Workspace:
    def __init__(self, run: Path, resume: bool, overwrite: bool) -> None:
        self.run, self.work, self.resume, self.overwrite = run, run / UNFINISHED, resume, overwrite

    def is_done(self, plan: dict[str, Any]) -> bool:
        """Return whether `--resume` finds this very fit finished. `plan` is all that decides a fit's result."""
        if not self.resume or (self.work / PLAN).exists() or not (self.run / MANIFEST).exists():
            return False
        earlier = self._recorded("plan")
        # An earlier release wrote its recipes differently, so only the data and the seed can be compared.
        if earlier and earlier.get("format", 2) < plan["format"]:
            earlier |= {key: plan[key] for key in ("format", "recipe", "from") if key in plan}
        if earlier != plan and self.overwrite:
            return False
        self._compare(earlier, plan)
        return True

    def begin(self, plan: dict[str, Any]) -> Path:
        """Start the fit that `plan` describes, or go on with it, and return the path of its checkpoint."""
        if self.resume and (self.work / PLAN).exists():
            self._compare(_read(self.work / PLAN), plan)
        else:
            (self.work / CHECKPOINT).unlink(missing_ok=True)
            with staged(self.work / PLAN) as new:
                new.write_text(json.dumps(plan), encoding="utf-8")
        return self.work / CHECKPOINT

    @contextmanager
    def finishing(self) -> Iterator[Path]:
        """Yield a folder for the run's files, which take the place of an earlier run's if the block succeeds."""
        shutil.rmtree(new := self.work / "new", ignore_errors=True)
        new.mkdir()
        yield new
        for name in _names(new):
            flush(new / name)
        self._check_unedited()
        (self.work / MOVING).mkdir()
        try:
            _move(self.run, self.work / MOVING, FILES)
            (self.work / MOVING).rename(self.work / MOVED)
            _move(new, self.run, sorted(_names(new), key=lambda name: name == MANIFEST))
        finally:
            self.recover()
        (self.work / CHECKPOINT).unlink(missing_ok=True)

    def recover(self) -> None:
        """Delete an earlier run that has been replaced, or put it back if replacing it failed or was cut short."""
        moving, moved = self.work / MOVING, self.work / MOVED
        if moved.exists() and not (self.run / MANIFEST).exists():
            for name in FILES:
                (self.run / name).unlink(missing_ok=True)
            moved.rename(moving)
        if moving.exists():
            _move(moving, self.run, reversed(FILES))
        for folder in moving, moved, self.work / "new":
            shutil.rmtree(folder, ignore_errors=True)

    def _compare(self, earlier: dict[str, Any] | None, plan: dict[str, Any]) -> None:
        if earlier != plan:
            difference = next(_differences(earlier, plan, "")) if earlier else "the run does not record how it was made"
            raise InputError(
                f"{self.run}: it is another fit ({difference}); repeat its command, "
                "or start anew with --overwrite alone"
            )

    def _check_unedited(self) -> None:
        table = self.run / LABEL_NEXT
        if table.exists() and (self.run / MANIFEST).exists() and digest(table) != self._recorded("label_next"):
            raise InputError(
                f"{table}: it has been edited, and would be lost; move it out of the run, or name a new folder"
            )

    def _recorded(self, name: str) -> Any:
        return _read(self.run / MANIFEST).get("notes", {}).get(name)

    def check_vacant(self) -> None:
        if self.run.exists() and not self.run.is_dir():
            raise InputError(f"{self.run}: it is a file; name a new folder for the run")
        if self.run.resolve() == Path.cwd():
            raise InputError(f"{self.run}: it is the current folder; name a new folder for the run")
        names = _names(self.run) if self.run.exists() else set()
        ours = (
            set(FILES)
            if MANIFEST in names or any((self.work / own).exists() for own in (PLAN, MOVING, MOVED))
            else set()
        )
        if self.work.is_dir() and ((self.work / LOCK).exists() or not _names(self.work)):
            ours.add(UNFINISHED)
        resuming = self.resume and not self.overwrite and MANIFEST in ours
        if not resuming and (others := sorted(names - ours)):
            raise InputError(f"{self.run}: it holds {others[0]}, which is no part of a run; name a new or empty folder")
        if self.overwrite:
            self._check_unedited()
            # Windows refuses this for a file that is open, which is better known before the fit than after it.
            _move(self.run, self.run, FILES)
        if self.resume or self.overwrite:
            return
        if MANIFEST in names:
            raise InputError(f"{self.run}: it already holds a run; name another folder, or replace it with --overwrite")
        if (self.work / CHECKPOINT).exists():
            raise InputError(
                f"{self.run}: it holds an unfinished fit; go on with --resume, or replace it with --overwrite"
            )


@contextmanager
def claim(run: Path, overwrite: bool = False, resume: bool = False) -> Iterator[Workspace]:
    """Lock `run` and yield its workspace. Only a run is ever replaced, and a failed fit leaves only its checkpoint."""
    workspace, made = Workspace(run, resume, overwrite), not run.exists()
    workspace.check_vacant()
    workspace.work.mkdir(parents=True, exist_ok=True)
    lock = FileLock(workspace.work / LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"{run}: another fit is writing to it; wait for that one, or name another folder") from error
    try:
        workspace.recover()
        workspace.check_vacant()
        yield workspace
    finally:
        removable = not any((workspace.work / name).exists() for name in (CHECKPOINT, MOVING, MOVED)) and (
            (run / MANIFEST).exists() or not any((run / name).exists() for name in FILES)
        )
        for entry in list(workspace.work.iterdir()):
            if entry.is_dir() and entry.name not in (MOVING, MOVED):
                shutil.rmtree(entry, ignore_errors=True)
            elif removable and entry.is_file() and entry.name != LOCK:
                entry.unlink()
        lock.release()
        with suppress(OSError):
            # Some systems delete the file with the lock, and it is what marks this folder as ours.
            (workspace.work / LOCK).touch()
            if removable:
                (workspace.work / LOCK).unlink()
                workspace.work.rmdir()
            if made:
                run.rmdir()


def _names(folder: Path) -> set[str]:
    return {entry.name for entry in folder.iterdir() if not entry.name.startswith(IGNORED)}


def _move(source: Path, destination: Path, names: Iterable[str]) -> None:
    """Move those of the files that exist, in order."""
    for name in names:
        try:
            if (source / name).exists():
                (source / name).replace(destination / name)
        except PermissionError as error:
            raise InputError(
                f"{source / name}: it cannot be replaced ({error.strerror}); close the program that has it open"
            ) from error


def _read(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path}: it is damaged ({error}); delete the run, or name a new folder") from error


def _differences(earlier: Any, now: Any, key: str) -> Iterator[str]:
    if isinstance(earlier, list) and isinstance(now, list) and len(earlier) == len(now):
        earlier, now = dict(enumerate(earlier)), dict(enumerate(now))
    if isinstance(earlier, dict) and isinstance(now, dict):
        for name in earlier | now:
            yield from _differences(earlier.get(name), now.get(name), f"{key}.{name}".removeprefix("."))
    elif earlier != now:
        yield f"{key} was {earlier!s:.60}, and is now {now!s:.60}"
