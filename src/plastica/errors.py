"""The one error that means "the input is wrong, not the program"."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad data, a bad recipe or a bad argument. The message is one line: the cause, then the remedy.

    Examples
    --------
    >>> import plastica
    >>> try:
    ...     plastica.load("no-such-folder")
    ... except plastica.InputError as error:
    ...     print(error)
    no-such-folder: it is not a run folder; give the folder that `plastica fit -o` made
    """


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Wrap the imports of an optional feature, so that a missing library is an error that names its extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        python = " under Python 3.14, the latest that onnxruntime is built for"
        remedy = f"install the {name} extra{python * (name == 'onnx' and sys.version_info >= (3, 15))}"
        raise InputError(f'this needs {error.name}; {remedy}: pip install ".[{name}]"') from error
