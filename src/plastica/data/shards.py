"""Pictures in tar archives, as WebDataset keeps them: `a.cls` holds the label of `a.jpg`. Nothing is unpacked."""

import re
import tarfile
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from plastica.data.members import Member
from plastica.errors import InputError
from plastica.progress import track

PLAIN = ".tar"
SUFFIXES = PLAIN, ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".tar.zst"
MOST_LABEL_BYTES = 1024


class Entry(NamedTuple):
    file: Member
    shard: str
    name: str
    """Within the shard."""
    label: str


def index(folder: Path, shards: list[str], suffixes: tuple[str, ...], litter: Collection[str]) -> list[Entry]:
    """The members with those `suffixes`, a shard after another and sorted by name."""
    entries = []
    for shard in track(shards, "Listing shards", len(shards)):
        path = folder / shard
        if not shard.lower().endswith(PLAIN):
            raise InputError(f"{path}: a compressed archive cannot be read in any order; decompress it to a .tar")
        try:
            entries += _entries(str(path), shard, suffixes, litter)
        except (tarfile.TarError, UnicodeDecodeError) as error:
            raise InputError(f"{path}: it is no plain tar file, or is damaged ({error}); copy it again") from error
    return entries


def _key(name: str) -> str:
    """A sample's files share their path up to the first dot of its last part."""
    return re.sub(r"\.[^/]*$", "", name)


def _entries(path: str, shard: str, suffixes: tuple[str, ...], litter: Collection[str]) -> list[Entry]:
    files, labels = {}, {}
    with Path(path).open("rb") as file, tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive:
            name = member.name.removeprefix("./")
            if member.isdir() or any(part.startswith(".") or part in litter for part in name.split("/")):
                continue
            if not (name.lower().endswith(suffixes) or name.lower().endswith(".cls")):
                continue
            # tar stores a second name of one file as a link.
            member = archive.getmember(member.linkname) if member.islnk() else member
            if not member.isfile() or member.issparse():
                raise InputError(f"{path}: {name} is a link or a sparse file; pack it with tar --dereference")
            if name.lower().endswith(".cls"):
                file.seek(member.offset_data)
                labels[_key(name)] = file.read(min(member.size, MOST_LABEL_BYTES)).decode("utf-8-sig").strip()
            else:
                files[name] = Member.of(path, name, member.offset_data, member.size)
        # tarfile takes a cut between members, or in a header, for the end.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it ends too soon")
    owners: dict[str, str] = {}
    for name in files:
        if _key(name) in labels and (other := owners.setdefault(_key(name), name)) != name:
            raise InputError(f"{path}: {other} and {name} share one label; keep one picture for each sample")
    return [Entry(files[name], shard, name, labels.get(_key(name), "")) for name in sorted(files)]
