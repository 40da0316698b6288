"""Which of a folder's files are samples, and the class and split of each. What is left out is named in a note."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from plastica.data.dataset import SPLITS
from plastica.data.readers import reader_for
from plastica.data.target import Target
from plastica.errors import InputError
from plastica.progress import note

LITTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "Thumbs.db", "desktop.ini", "DICOMDIR"}
MAX_DEPTH = 64
WEIGHTS = {"pictures": 2, "sounds": 2, "biosignals": 2, "tables": 1, "arrays": 1, "archives": 1}
"""Tables and arrays often stand beside the samples, so they must be over twice as many to be the samples."""
MASK = re.compile(r"[-_. ](cp_)?(masks?|seg|segmentation|labels?|gt)$", re.IGNORECASE)
NO_CLASSES = {*SPLITS, "masks", "labels", "annotations", "ground_truth"} - {"unlabelled", "unlabeled"}


def is_litter(name: str) -> bool:
    """Return whether a file or folder is hidden, or is one that a system makes."""
    return name.startswith((".", "~$")) or name in LITTER


def walk(folder: str, faults: dict[str, str], prefix: str = "", outer: tuple[str, ...] = ()) -> dict[str, str]:
    """Return the paths of all files by their names within `folder`. Broken links and the like go into `faults`."""
    if (real := os.path.realpath(folder)) in outer:
        return {}
    if len(outer) > MAX_DEPTH:
        raise InputError(f"{outer[1]}: it has folders more than {MAX_DEPTH} deep; move the samples up")
    entries, files = [entry for entry in os.scandir(folder) if not is_litter(entry.name)], {}
    # A run that was moved among the data has pictures of its own.
    if prefix and {"run.json", "weights.safetensors"} <= {entry.name for entry in entries}:
        return {}
    for entry in entries:
        try:
            if entry.is_file():
                files[prefix + entry.name] = entry.path
            elif entry.is_dir():
                files |= walk(entry.path, faults, f"{prefix}{entry.name}/", (*outer, real))
            else:
                faults[entry.path] = "it is a link to nothing" if entry.is_symlink() else "it is no regular file"
        except OSError as error:
            faults[entry.path] = str(error.strerror)
    return files


def choose_samples(files: dict[str, str], target: Target, source: str) -> tuple[str | None, dict[str, str]]:
    """Return the kind that most files are, of those that suit the target, and its files but for masks, sorted."""
    table = target.table and target.table.name
    files = {
        name: file
        for name, file in files.items()
        if not (table and name.endswith(table) and Path(file).resolve() == target.table)
    }
    kinds = defaultdict[str | None, list[str]](list)
    for name in sorted(files):
        kinds[(reader := reader_for(files[name])) and reader.kind].append(name)
    unfit = {0: (), 1: ("pictures",)}.get(len(target.size or ()), ("sounds", "biosignals", "tables"))
    kind = max(WEIGHTS, key=lambda kind: WEIGHTS[kind] * len(kinds[kind]) * (kind not in unfit))
    if kind in unfit or not kinds[kind]:
        return None, {}
    stems = {name: name[: name.rfind(".")].removesuffix(".nii") for name in kinds[kind]}
    known = set(stems.values())
    masks = {name for name, stem in stems.items() if (mask := MASK.search(stem)) and stem[: mask.start()] in known}
    tell(source, sorted(masks), "left out, as masks of the files beside them")
    if 3 * len(known) < 2 * len(stems) and not any(name[-1].isdigit() or "." not in name for name in stems):
        note(f"{Path(source).name}: many files differ only in their suffix; if some are masks, move them out")
    others = sorted(files.keys() - stems.keys())
    used = {name.rpartition("/")[0] for name in stems}
    used |= {folder[: found.start()] for folder in used for found in re.finditer("/", folder)} | {""}
    tell(
        source,
        sorted({f"{name.rpartition('/')[0]}/" for name in others} - {f"{own}/" for own in used}),
        f"left out, as folders with no {kind}",
    )
    tell(source, [name for name in others if name.rpartition("/")[0] in used], f"left out, as no {kind}")
    return kind, {name: files[name] for name in stems if name not in masks}


def tell(source: str, names: list[str], what: str) -> None:
    """Note what became of some files or folders, with the first of their names."""
    if names:
        most = 30 if names[0].endswith("/") else 3
        more = f" and {len(names) - most} more" * (len(names) > most)
        note(f"{Path(source).name}: {', '.join(names[:most])}{more}: {what}")


def classes_and_splits(names: Iterable[str], source: str) -> dict[str, tuple[str, str]]:
    """Return the class and the split of each name, or "" for none. Names in a folder beside the splits are left out."""
    folders = {name: name.split("/")[:-1] for name in names}
    tops = {own[0]: SPLITS.get(own[0].lower()) for own in folders.values() if own}
    named = set(tops.values()) - {None, "unlabelled"}
    if split := bool(named) and (None not in tops.values() or ("train" in named and len(named) > 1)):
        tell(source, [f"{top}/" for top, role in tops.items() if not role], "left out, as folders beside the splits")
    roles = {}
    for name, own in folders.items():
        if role := (tops[own[0]] if own else "unlabelled") if split else "all":
            label = own[split] if own[split:] and SPLITS.get(own[split].lower()) != "unlabelled" else ""
            roles[name] = unicodedata.normalize("NFC", label), role * split
    odd = sorted(f"{label}/" for label in {label for label, _ in roles.values()} if label.lower() in NO_CLASSES)
    tell(source, odd, "read as a class; if it is none, give a folder that holds only the classes")
    return roles
