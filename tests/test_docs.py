"""The manual's links resolve, and its reference leaves nothing out. `test_guides.py` follows its guides."""

import json
import re
import shlex
import subprocess

import attrs
import click
import pytest

from recloser.actors.model import cases
from recloser.actors.model.policy import Policy
from recloser.actors.plant import PlantOptions
from recloser.supervision.cli import cli
from recloser.supervision.conf.loader import load
from recloser.supervision.conf.model import Registry
from tests.harness.confs import faked
from tests.harness.manual import ENV, FENCE, ROOT, blocks, missing, page

MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = sorted([*ROOT.glob("*.md"), *MANUAL, *ROOT.glob("examples/*/*.md")])
CONCEPTS, CONF, CLI = map(page, ("concepts", "reference/configuration", "reference/cli"))


def shell(script, folder, **variables):
    env = ENV | variables
    done = subprocess.run(["sh", "-ec", script], cwd=folder, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, script + done.stdout + done.stderr
    return done.stdout


def anchors(file):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", file.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("file", PAGES, ids=lambda file: str(file.relative_to(ROOT)))
def test_every_relative_link_resolves(file):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", file.read_text())):
        target = file.parent / path if path else file
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [file for file in MANUAL if f"({file.relative_to(ROOT)})" not in readme] == []


def test_the_changelog_starts_with_the_packages_version():
    version = re.search(r"^version = (.*)", (ROOT / "setup.cfg").read_text(), re.MULTILINE)[1]
    assert re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == version


def test_the_energy_rows_are_the_demos(tmp_path):
    output = shell("recloser run", tmp_path)
    assert missing(blocks(page("energy/getting-started"), "text")[0], output) == []
    assert "12 item(s)" in output


def test_the_commands_that_add_a_plant_run(conf, start_node, tmp_path):
    node = start_node(conf({"notify": {"type": "http", "url": "http://127.0.0.1:9/"}}, {"r": [{"to": "notify"}]}))
    [script] = blocks(CONF, "sh")
    assert re.search(r"^globex ", shell(script, tmp_path, RECLOSER_DATA=str(node.data)), re.MULTILINE)


def test_concepts_lists_every_state_and_which_are_final():
    rows = dict(re.findall(r"^\| `(\w+)` \|( yes)? \|", CONCEPTS, re.MULTILINE))
    assert rows.keys() == set(cases.STATES)
    assert {state for state, final in rows.items() if final} == cases.FINAL


def keys_of(shape):
    for name, field in attrs.fields_dict(shape).items():
        yield from [name] * field.init
        yield from keys_of(field.type) if attrs.has(field.type) else ()


def test_conf_names_every_key():
    keys = [*keys_of(Registry), *keys_of(Policy), *keys_of(PlantOptions)]
    assert [key for key in keys if not re.search(rf"\b{key}:\s|`{key}`", CONF)] == []


def test_conf_shows_the_defaults(conf):
    registry, plant, _ = blocks(CONF, "yaml")
    folder = conf(
        files={"registry.yaml": registry.replace("{}", json.dumps(faked("lookup")), 1), "plants/acme.yaml": plant}
    )
    loaded = load(folder)
    assert attrs.evolve(loaded.registry, ports={}, defaults={}) == Registry()
    assert loaded.plants["acme"].ports["lookup"].policy == Policy()
    assert loaded.plants["acme"].options == PlantOptions()


def test_conf_variables_are_filled_in(conf, monkeypatch):
    monkeypatch.setenv("ERP_HOST", "erp.example")
    files = {"plants/globex.yaml": blocks(CONF, "yaml")[2], "globex.token": "the-token\n"}
    settings = load(conf(faked("lookup"), files=files)).plants["globex"].ports["lookup"].settings
    assert (settings.url, settings.headers) == ("https://erp.example/lookup", {"Authorization": "Bearer the-token"})


def commands_of(group):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from ((f"{name} {own}", inner) for own, inner in commands_of(command))
        else:
            yield name, command


def test_every_option_is_in_the_manual_or_the_upgrade_steps():
    text = "".join(file.read_text() for file in [*MANUAL, ROOT / "CHANGELOG.md"])
    options = {option for _, command in commands_of(cli) for param in command.params for option in param.opts}
    assert sorted(name for name in options if name.startswith("--") and not re.search(rf"{name}\b", text)) == []


def test_cli_names_every_command_and_no_other():
    table = page("reference/cli", "Commands")
    cells = "".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))
    named = [name.strip() for name in re.findall(r"`([a-z][a-z -]*)[^`]*`", cells)]
    assert sorted(named) == sorted(name for name, _ in commands_of(cli))


def test_cli_names_every_variable_and_the_options_of_running_and_serving():
    code = "".join(path.read_text() for path in ROOT.glob("supervision/**/*.py"))
    options = [
        option for name in ("run", "submit", "serve") for param in cli.commands[name].params for option in param.opts
    ]
    names = {*re.findall(r'"(RECLOSER_\w+)"', code), *(option for option in options if option.startswith("--"))}
    assert [name for name in names if f"`{name}" not in CLI] == []


@pytest.mark.parametrize("file", PAGES, ids=lambda file: str(file.relative_to(ROOT)))
def test_every_command_shown_exists_with_its_options(file):
    scripts = "".join(blocks(file.read_text(), "sh") + blocks(file.read_text(), "shell"))
    for line in re.findall(r"(?:^ *|\| |\$\()recloser ([^|&)\n]*)", scripts, re.MULTILINE):
        command, words = cli, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        assert command, line
        known = {option for param in command.params for option in param.opts}
        assert [word for word in words if word.startswith("--") and word not in known] == [], line
