import doctest
import inspect
import re
import runpy
from pathlib import Path

import api_reference
import numpy as np
import pytest
import torch
import typer

import plastica
from plastica import cli
from plastica.recipes import files
from plastica.serialization import subclasses
from plastica.settings import Table

ROOT = Path(__file__).parent.parent


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", ["docs/python.md", "docs/constraints.md", "docs/beyond.md"])
def test_the_pages_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples, names = re.findall(r"```python\n(.*?)```", text(page), re.DOTALL), {}
    assert examples
    for example in examples:
        exec(example, names)


@pytest.mark.parametrize("example", sorted(path.name for path in (ROOT / "examples").glob("*.py")))
def test_each_users_example_ends_with_a_good_accuracy(example, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / example))
    assert float(re.search(r"([\d.]+)%\n$", capfd.readouterr().out)[1]) > 80


PUBLIC = {name: item for module in api_reference.MODULES for name, item in api_reference.public(module)}


def test_the_reference_is_generated_from_the_docstrings():
    assert text("docs/api.md") == api_reference.page(), "run python scripts/api_reference.py"


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_describes_its_parameters_and_its_example_runs(name, tmp_path, monkeypatch):
    item, doc = PUBLIC[name], inspect.getdoc(PUBLIC[name])
    described = set(re.findall(r"\w+", " ".join(names for names, *_ in api_reference.parameters(item))))
    assert described == set(api_reference.signature(item).parameters)
    monkeypatch.chdir(tmp_path)
    names = PUBLIC | {"torch": torch, "np": np, "nn": torch.nn, "plastica": plastica, "rules": plastica.nn.rules}
    names |= {"constraints": plastica.constraints}
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(doc, names, name, None, 0))
    assert result.attempted and not result.failed


def test_every_command_option_recipe_and_key_is_described():
    commands, recipes = text("docs/command-line.md"), text("docs/recipes.md")
    for name, command in typer.main.get_command(cli.app).commands.items():
        assert f"`{name}" in commands
        assert not [
            option.opts for option in command.params if option.opts[0][0] == "-" and option.opts[-1] not in commands
        ]
    keys = {key for table in subclasses(Table) for key in table.model_fields}
    assert not [word for word in (*keys, *files.names()) if not re.search(rf"`\[?{word}\]?`", recipes)]


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text(page)):
            target = page.parent / (file or page.name)
            assert target.exists(), (page, file)
            headings = re.findall(r"^#+ (.*)", text(target), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (
                page,
                anchor,
            )
