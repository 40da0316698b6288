import ast
from pathlib import Path

import plastica

ORDER = [
    "errors",
    "progress",
    "files",
    "memory",
    "ranks",
    "kernels",
    "constraints",
    "nn",
    "readout",
    "data",
    "recipes",
    "training",
    "export",
    "robustness",
    "estimators",
    "report",
    "cli",
]


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("plastica"):
            yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]


def test_imports_point_one_way():
    root = Path(plastica.__file__).parent
    for place, part in enumerate(ORDER):
        paths = list((root / part).rglob("*.py")) or [root / f"{part}.py"]
        assert {name for path in paths for name in imported_parts(path)} <= set(ORDER[: place + 1]), part
