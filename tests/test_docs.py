import inspect
import re
import runpy
from pathlib import Path

import pytest
import typer

import plastica
from plastica import cli
from plastica.recipes import catalogue, schema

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


def test_the_reference_has_every_public_name():
    page = text("docs/api.md")
    for module in plastica, plastica.nn, plastica.constraints:
        for name in module.__all__:
            assert re.search(rf"`(plastica\.)?{name}[`(]", page), name
            if module is not plastica.constraints and inspect.isclass(kind := getattr(module, name)):
                own = vars(kind).get("__init__", lambda: 0)
                for parameter in set(inspect.signature(own).parameters) - {"self", "arguments", "options", "learning"}:
                    assert re.search(rf"\b{parameter}\b", page), (name, parameter)


def test_every_command_option_recipe_and_key_is_described():
    commands, recipes = text("docs/command-line.md"), text("docs/recipes.md")
    for name, command in typer.main.get_command(cli.app).commands.items():
        assert f"`{name}" in commands
        assert not [
            option.opts for option in command.params if option.opts[0][0] == "-" and option.opts[-1] not in commands
        ]
    keys = {key for table in schema.Table.__subclasses__() for key in table.model_fields}
    assert not [word for word in (*keys, *catalogue.names()) if not re.search(rf"`\[?{word}\]?`", recipes)]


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
