"""The one error that means "the input is wrong, not the program"."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad data, a bad recipe or a bad argument. The message is one line: the cause, then the remedy."""


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Around the imports of an optional feature."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f'this needs {error.name}; install the {name} extra: pip install ".[{name}]"') from error
