"""A run while it is being made: locked against a second fit, resumable, and never half there.

Work happens in RUN/unfinished. The finished files move up one by one, run.json last; a folder without it is no run.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from plastica.errors import InputError
from plastica.files import digest, flush, staged
from plastica.runs.folder import FILES, LABEL_NEXT, MANIFEST, UNFINISHED

LOCK, PLAN, CHECKPOINT = "lock", "plan.json", "checkpoint.safetensors"
IGNORED = {".DS_Store", "Thumbs.db", "desktop.ini"}


class Workspace:
    def __init__(self, run: Path, resume: bool, overwrite: bool) -> None:
        self.run, self.work, self.resume, self.overwrite = run, run / UNFINISHED, resume, overwrite

    def is_done(self, plan: dict[str, Any]) -> bool:
        """Return whether `--resume` finds this very fit finished. `plan` is all that decides a fit's result."""
        if not self.resume or (self.work / PLAN).exists() or not (self.run / MANIFEST).exists():
            return False
        earlier = self._recorded("plan")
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
        """Yields a folder for the run's files, which take the place of an earlier run's if the block succeeds."""
        shutil.rmtree(new := self.work / "new", ignore_errors=True)
        new.mkdir()
        yield new
        files = sorted(new.iterdir(), key=lambda file: file.name == MANIFEST)
        for file in files:
            flush(file)
        self._check_unedited()
        for name in FILES:
            (self.run / name).unlink(missing_ok=True)
        for file in files:
            file.replace(self.run / file.name)
        (self.work / CHECKPOINT).unlink(missing_ok=True)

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
        names = {entry.name for entry in self.run.iterdir()} - IGNORED if self.run.exists() else set()
        ours = set(FILES) if MANIFEST in names or (self.work / PLAN).exists() else set()
        if self.work.is_dir() and ((self.work / LOCK).exists() or not any(self.work.iterdir())):
            ours.add(UNFINISHED)
        resuming = self.resume and not self.overwrite and MANIFEST in ours
        if not resuming and (others := sorted(names - ours)):
            raise InputError(f"{self.run}: it holds {others[0]}, which is no part of a run; name a new or empty folder")
        if self.overwrite:
            self._check_unedited()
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
        workspace.check_vacant()
        yield workspace
    finally:
        removable = not (workspace.work / CHECKPOINT).exists() and (
            (run / MANIFEST).exists() or not any((run / name).exists() for name in FILES)
        )
        for entry in workspace.work.iterdir():
            if entry.is_dir():
                shutil.rmtree(entry)
            elif removable and entry.name != LOCK:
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
