"""`new-port`."""

import re
import shlex
from pathlib import Path
from string import Template

import click

from .options import BadInput, Common, common
from .output import print_json

_NAME = re.compile(r"[a-z][a-z0-9_-]{0,49}", re.IGNORECASE | re.ASCII)


@click.command("new-port")
@click.argument("name")
@common()
def new_port(options: Common, name: str) -> None:
    """Write a port and its test into the conf folder, or with no --conf, into this one.

    \b
    Example:
      recloser new-port score --conf myconf
    """
    if not _NAME.fullmatch(name):
        raise BadInput(f"{name!r} cannot name a port: use a letter, then up to 49 letters, digits, `_` or `-`")
    words = re.findall(r"[^_-]+", name)
    # The suffixes keep a port called `email` or `call` from hiding a module or a name that it needs.
    module = "_".join([*words, "port"]).lower()
    actor = "".join(word[0].upper() + word[1:] for word in [*words, "port"])
    folder = options.conf or Path()
    code = folder / f"{module}.py"
    test = folder / f"test_{module}.py"
    _write({code: "port.tmpl", test: "port_test.tmpl"}, name=name, module=module, actor=actor)
    entry = f'{name}: {{type: "{module}:{actor}"}}'
    if options.as_json:
        return print_json({"written": [str(code), str(test)], "type": f"{module}:{actor}", "entry": entry})
    click.echo(f"Wrote {code} and {test}. Add this under `ports:` in registry.yaml:\n\n  {entry}\n")
    return click.echo(f"A route calls it with `- to: {name}`. Test it with: pytest {shlex.quote(str(test))}")


def _write(templates: dict[Path, str], **names: str) -> None:
    for path in templates:
        if path.exists():
            raise BadInput(f"{path} exists already, and nothing was written")
    for path, template in templates.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template(Path(__file__).with_name(template).read_text()).substitute(names))
        except OSError as error:
            raise BadInput(f"cannot write {path}: {error.strerror}") from None


COMMANDS = (new_port,)
