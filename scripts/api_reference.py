"""Writes docs/api.md from the docstrings of the public names."""

import inspect
import re
from pathlib import Path

import plastica

MODULES = plastica, plastica.nn, plastica.nn.rules, plastica.constraints
HEAD = """# API reference

These are the public names; everything else may change. [Python](python.md) and [Constraints](constraints.md) show them
in use, and `help` gives each one's full text with an example. `python scripts/api_reference.py` writes this page.
"""


def public(module):
    return [(name, item) for name in module.__all__ if not inspect.ismodule(item := getattr(module, name))]


def signature(item):
    """Without annotations or `self`."""
    blank = inspect.isclass(item) and (issubclass(item, Exception) or getattr(item, "_is_protocol", False))
    found = () if blank else inspect.signature(item, annotation_format=inspect.Format.STRING).parameters.values()
    return inspect.Signature([each.replace(annotation=each.empty) for each in found if each.name != "self"])


def parameters(item):
    """(names, meaning) for each entry of the Parameters section."""
    section = re.search(r"Parameters\n-+\n(.*?)(?=\n\n\w+\n-+\n|\Z)", inspect.getdoc(item), re.DOTALL)
    entries = re.findall(r"^([^\s:][^:\n]*).*((?:\n .*)*)", section[1] if section else "", re.MULTILINE)
    return [(names.strip(), " ".join(meaning.split())) for names, meaning in entries]


def members(kind):
    """The documented methods and properties that are ours."""
    for name, member in inspect.getmembers_static(kind):
        function = inspect.unwrap(member.fget if isinstance(member, property) else member)
        if name[0] != "_" and getattr(function, "__module__", "").startswith("plastica") and function.__doc__:
            yield name if isinstance(member, property) else f"{name}{signature(function)}", function


def entry(name, item):
    lines = [f"### `{name}`", "", f"`{name}{signature(item)}`", "", inspect.getdoc(item).splitlines()[0], ""]
    rows = [(names, meaning) for names, meaning in parameters(item) if meaning]
    inherits = inspect.isclass(item) and any(item.__base__ is base for module in MODULES for _, base in public(module))
    for call, function in members(item) if inspect.isclass(item) and not inherits else ():
        details = (f"`{names}`: {meaning}" for names, meaning in parameters(function))
        rows.append((f".{call}", " ".join([function.__doc__.splitlines()[0], *details])))
    table = [f"| `{key}` | {text.replace('|', '\\|').replace('``', '`')} |" for key, text in rows]
    return lines + ["| name | meaning |", "|---|---|", *table, ""] * bool(table)


def page():
    lines, seen = [HEAD], set()
    for module in MODULES:
        lines += [f"## `{module.__name__}`", ""]
        lines += [line for name, item in public(module) if name not in seen for line in entry(name, item)]
        seen |= {name for name, _ in public(module)}
    return "\n".join(lines)


if __name__ == "__main__":
    (Path(__file__).parent.parent / "docs" / "api.md").write_text(page(), encoding="utf-8")
