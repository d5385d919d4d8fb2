"""`backup`, `restore`, `verify` and `prune`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from .options import BadInput, Common, Failure, common, fleet_option, milliseconds, plants_option, require_fleet_extra
from .output import print_table

_FOLDER = click.Path(file_okay=False, path_type=Path)


@contextmanager
def _explained(work: str) -> Iterator[None]:
    import lmdb

    from recloser.actors.model.errors import Refusal
    from recloser.actors.model.store import Damaged
    from recloser.ports.store.folder import FolderError

    try:
        yield
    except FolderError as error:
        raise BadInput(str(error)) from None
    except (OSError, lmdb.Error, Damaged) as error:
        raise Failure(f"the {work} did not finish: {error}") from None
    except Refusal as refusal:
        raise (BadInput if refusal.kind not in ("internal", "unavailable") else Failure)(str(refusal)) from None


@click.command()
@click.argument("folder", metavar="DIR", type=_FOLDER)
@fleet_option("Back up the whole fleet that this PostgreSQL database holds.")
@common()
def backup(options: Common, folder: Path, fleet: str | None) -> None:
    """Copy the data folder, or a fleet's data, into DIR, which must be new or empty. Nodes may be running."""
    from recloser.ports.store.backup import back_up
    from recloser.ports.store.folder import DataFolder

    with _explained("backup"):
        if fleet:
            require_fleet_extra()
            from ..fleet.exporting import back_up_fleet

            totals = back_up_fleet(fleet, folder)
        else:
            totals = back_up(DataFolder(options.data), folder)
    options.say(totals, f"Backed up {totals['files']:,} files ({totals['bytes']:,} bytes) to {folder}.")


@click.command()
@click.argument("folder", metavar="DIR", type=_FOLDER)
@click.option(
    "--keep-tokens", is_flag=True, help="Let the backup's tokens work, even those that were revoked after it."
)
@common()
def restore(options: Common, folder: Path, keep_tokens: bool) -> None:
    """Make a new data folder from the backup in DIR, with every plant paused and every token revoked."""
    from recloser.ports.store import backup

    with _explained("restore"):
        paused, revoked_tokens = backup.restore(folder, options.data, keep_tokens=keep_tokens)
    if keep_tokens:
        about_tokens = "A token that was revoked after the backup works again: check `recloser tokens list`."
    else:
        about_tokens = (
            f"Revoked {revoked_tokens:,} token(s), and admin.token will be new. "
            "Make others with `recloser tokens create`, or restore again with --keep-tokens."
        )
    options.say(
        {"paused": paused, "revoked_tokens": revoked_tokens},
        f"Restored to {options.data}, with {len(paused):,} plant(s) paused: later work may have been sent.",
        "Start the node, look at the unfinished cases, then run `recloser plants resume ID`.",
        about_tokens,
    )


@click.command()
@click.argument("folder", metavar="[DIR]", type=_FOLDER, required=False)
@common()
def verify(options: Common, folder: Path | None) -> None:
    """Check every record and index of the data folder, or of the backup in DIR. The node may be running."""
    from recloser.ports.store import verify
    from recloser.ports.store.folder import DataFolder

    with _explained("check"):
        checked = DataFolder(folder or options.data)
        checked.require_own_data("make a backup with --fleet URL, and verify that")
        report = verify.verify(checked)
    found = {"ok": not report.flaws, "cases": report.cases, "problem_count": report.flaws, "problems": report.listed}
    options.say(found, *report.listed, f"Checked {report.cases:,} case(s): {report.flaws or 'no'} problem(s).")
    if report.flaws:
        raise click.exceptions.Exit(1)


@click.command()
@click.option(
    "--older-than", "age_ms", callback=milliseconds, metavar="AGE", help="Such as 30d.  [default: `retention_ms`]"
)
@plants_option
@common(remote=True, audited=True)
def prune(options: Common, age_ms: int | None, plants: tuple[str, ...]) -> None:
    """Delete old final cases. Their idempotency keys stay. It works on a full disk, and on a stopped node."""
    from .client import running_node

    is_live = options.url or running_node(options.data) is not None
    rows, drafts = (_prune_live if is_live else _prune_stopped)(options, age_ms, plants)
    total = sum(row["cases"] for row in rows)
    lines = [f"Pruned {total:,} case(s), and {drafts:,} half-written file(s)."]
    if all(row["older_than_ms"] is None for row in rows) and age_ms is None:
        lines.append("No plant sets `retention_ms`, so every case is kept. Give an age with --older-than.")
    elif total and not options.as_json:
        columns = "plant_id", "cases", "streams", "versions"
        print_table(columns, ([row[name] for name in columns] for row in rows if row["cases"]))
    options.say({"cases": total, "drafts": drafts, "plants": rows}, *lines)


def _prune_live(options: Common, age_ms: int | None, plants: tuple[str, ...]) -> tuple[list[Any], int]:
    client = options.client()
    drafts = client.post("prune-drafts")["drafts"]
    rows = []
    order = options.order(older_than_ms=age_ms)
    for plant_id in plants or [plant["plant_id"] for plant in client.plants()]:
        row = client.post("plants", plant_id, "prune", order=order)
        rows.append(row)
        while row["unfinished"]:
            more = client.post("plants", plant_id, "prune", order=order)
            row |= more | {name: row[name] + more[name] for name in ("cases", "streams", "versions")}
    return rows, drafts


def _prune_stopped(options: Common, age_ms: int | None, plants: tuple[str, ...]) -> tuple[list[Any], int]:
    import asyncio

    from recloser.ports.store.folder import DataFolder
    from recloser.ports.store.pruning import remove_drafts

    from ..retention import prune_stopped

    if age_ms is None:  # the retention is that of the folder's own conf
        options = replace(options, conf=options.conf or options.last_conf())
    with _explained("prune"):
        DataFolder(options.data).require_own_data("prune through a running node")  # `claim` would make a folder
        folder, _ = DataFolder.claim(options.data)
        drafts = remove_drafts(folder.path, older_than_s=0)
        return asyncio.run(prune_stopped(folder, options.load_conf(), age_ms, plants)), drafts


COMMANDS = backup, restore, verify, prune
