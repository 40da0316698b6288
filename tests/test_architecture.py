"""The import direction is that of the table in docs/architecture.md."""

import ast
import re
from pathlib import Path

import plastica

ROOT = Path(plastica.__file__).parent
PAGE = (Path(__file__).parent.parent / "docs" / "architecture.md").read_text(encoding="utf-8")
TABLE = PAGE.split("## Layout")[1].split("\n## ")[0]
ORDER = [part for cell in re.findall(r"^\| (`.*?) \|", TABLE, re.MULTILINE) for part in re.findall(r"\w+", cell)]


def imported(part):
    """The dotted names that a part's files import."""
    for path in list((ROOT / part).rglob("*.py")) or [ROOT / f"{part}.py"]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                home = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
                yield from (home + alias.name.split(".") for alias in node.names)


def test_the_table_lists_every_part():
    assert sorted(ORDER) == sorted(path.stem for path in ROOT.iterdir() if path.stem[0].isalpha() and path.stem != "py")


def test_imports_point_one_way():
    for place, part in enumerate(ORDER):
        assert {name[1] for name in imported(part) if name[0] == "plastica"} <= set(ORDER[: place + 1]), part


def test_readers_know_nothing_of_torch():
    assert not [name for name in imported("data") if name[0] == "torch"]
