"""Samples in tar archives, as WebDataset keeps them: `a.cls` holds the label of `a.jpg`. Nothing is unpacked."""

import re
import tarfile
from collections.abc import Callable
from pathlib import Path

from plastica.data.sample import Part
from plastica.errors import InputError

SUFFIXES = ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".tar.zst"
MAX_LABEL_BYTES = 1024


def list_members(path: str, is_litter: Callable[[str], bool]) -> tuple[dict[str, Part], dict[str, str]]:
    """Return an archive's files by name, and the labels of its `.cls` members by `key`."""
    if not path.lower().endswith(".tar"):
        raise InputError(f"{path}: a compressed archive cannot be read in any order; decompress it to a .tar")
    files, labels = {}, {}
    try:
        with Path(path).open("rb") as file, tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                name = re.sub(r"^(\.*/)+", "", member.name)
                if member.isdir() or any(map(is_litter, name.split("/"))):
                    continue
                # tar stores a second name of one file as a link.
                member = archive.getmember(member.linkname) if member.islnk() else member
                if not member.isfile() or member.issparse():
                    raise InputError(f"{path}: {name} is a link or a sparse file; pack it with tar --dereference")
                if name.lower().endswith(".cls"):
                    file.seek(member.offset_data)
                    labels[key(name)] = file.read(min(member.size, MAX_LABEL_BYTES)).decode("utf-8-sig").strip()
                else:
                    files[name] = Part.of(f"{path}/{name}", name, archive=(path, member.offset_data, member.size))
            # tarfile takes a cut between members, or in a header, for the end.
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it ends too soon")
    except (tarfile.TarError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: it is no plain tar file, or is damaged ({error}); copy it again") from error
    return files, labels


def key(name: str) -> str:
    """Return what the files of one sample share: their path up to the first dot of its last part."""
    return re.sub(r"\.[^/]*$", "", name)
