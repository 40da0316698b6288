"""Objects as a recipe writes them: a name, and any numbers in brackets, such as "binary" or "n-of-m(2, 4)"."""

import re
from collections.abc import Callable, Mapping

from plastica.errors import InputError


def from_name[Kind](text: object, table: Mapping[str, Callable[..., Kind]], what: str) -> Kind:
    """Return the object that `text` names in `table`. `what` is the word for it in an error."""
    match = re.fullmatch(r"\s*([a-z-]+)\s*(?:\((.*)\))?\s*", str(text).lower())
    if not match or match[1] not in table:
        raise InputError(f"{str(text).strip()!r} is no {what}; use {', '.join(table)}")
    try:
        numbers = [number.strip() for number in (match[2] or "").split(",") if number.strip()]
        return table[match[1]](*(int(number) if number.isdigit() else float(number) for number in numbers))
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"the {what} {text!r} has the wrong arguments; see docs/api.md") from error
