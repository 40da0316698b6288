"""HEIC and HEIF photographs, through pillow-heif."""

from functools import cache

from plastica.data.readers.pillow import open_picture
from plastica.data.sample import Sample
from plastica.data.target import Target
from plastica.errors import extra


@cache
def _register() -> None:
    with extra("heic"):
        import pillow_heif

    pillow_heif.register_heif_opener()


def open_heic(file: str, target: Target) -> Sample:
    """Open the file's primary picture, upright."""
    _register()
    return open_picture(file, target)
