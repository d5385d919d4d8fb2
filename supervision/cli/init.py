"""`init`."""

import shutil
from pathlib import Path

import click

from .options import SAMPLE_CONF, BadInput
from .output import print_json

PLANT_TEMPLATE = "plant.template.yaml"


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--plant", "plants", multiple=True, metavar="ID", help="A plant to write a file for. May be repeated.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def init(folder: Path, plants: tuple[str, ...], as_json: bool) -> None:
    """Write a working conf, or add plants to one. No file is ever overwritten.

    \b
    Example:
      recloser init myconf --plant pune_1 --plant surat_2
    """
    from ..conf.sources import NAME, NAME_RULE, REGISTRY

    for plant_id in plants:
        if not NAME.fullmatch(plant_id):
            raise BadInput(f"{plant_id!r} cannot be a plant's id, which is {NAME_RULE}")
    is_new = not (folder / REGISTRY).exists()
    files = dict(_shared_files()) if is_new else {}
    if is_new and not plants:
        plants = ("plant_1",)
    files |= {Path("plants", f"{plant_id}.yaml"): SAMPLE_CONF / PLANT_TEMPLATE for plant_id in plants}
    written = [name for name in files if not (folder / name).exists()]
    try:
        for name in written:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(files[name], folder / name)
    except OSError as error:
        raise BadInput(f"cannot write to {folder}: {error.strerror}") from None
    if as_json:
        return print_json({"conf": str(folder), "written": [str(name) for name in written]})
    click.echo(f"Wrote {len(written)} file(s) in {folder}; {len(files) - len(written)} were there already.")
    return click.echo(f"Put each plant's own figures in {folder / 'plants'}, then: recloser run FILE --conf {folder}")


def _shared_files() -> list[tuple[Path, Path]]:
    """All of the sample conf but its plants, and what belongs to them."""
    names = (path.relative_to(SAMPLE_CONF) for path in sorted(SAMPLE_CONF.rglob("*")) if path.is_file())
    left_out = ("plants", "samples", "state", "__pycache__", "__init__.py", PLANT_TEMPLATE)
    return [(name, SAMPLE_CONF / name) for name in names if name.parts[0] not in left_out]


COMMANDS = (init,)
