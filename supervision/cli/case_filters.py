"""How a command names cases: by their ids, or by filters."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import click

from recloser.actors.model.id_forms import ID_RULE, is_id

from .options import completing, plants_option
from .output import COUNTED

PAGE = 1000


def id_argument(name: str, metavar: str, nargs: int = 1) -> Callable[[Callable[..., Any]], Any]:
    complete = completing("cases", "case_id")
    return click.argument(name, metavar=metavar, nargs=nargs, callback=_checked_id, shell_complete=complete)


def filter_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option("--outage", is_flag=True, help="Only cases that an outage stopped."),
        click.option("--until", metavar="TIME", callback=_fixed_time, help="Only cases accepted before this time."),
        click.option("--since", metavar="TIME", callback=_fixed_time, help="An ISO 8601 time, or such as 2h for ago."),
        click.option("--key", callback=_not_empty, help="Only cases with this intake key."),
        click.option("--route", callback=_not_empty, help="Only cases of this route."),
        click.option("--reason", callback=_not_empty, help="Only cases with this reason or error code."),
        click.option("--state", type=click.Choice(COUNTED), metavar="STATE", help=f"One of: {', '.join(COUNTED)}."),
        plants_option,
    ):
        command = option(command)
    return command


def matching(node: Any, page_size: int, plants: tuple[str, ...], **filters: Any) -> Iterator[Any]:
    cursor = None
    while True:
        given = {name: value or None for name, value in filters.items()}
        page = node.cases(plants, cursor=cursor, limit=page_size, **given)
        yield from page["cases"]
        if not (cursor := page["next"]):
            return


def _checked_id(_: click.Context, __: click.Parameter, given: Any) -> Any:
    for text in [given] if isinstance(given, str) else given or ():
        if not is_id(text):
            raise click.BadParameter(f"{ID_RULE}, not {text!r}; to find a case by its key, use `cases list --key`")
    return given


def _not_empty(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
    if given == "":
        raise click.BadParameter("it is empty; to match every case, leave it out")
    return given


def _fixed_time(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
    if given is None:
        return None
    from recloser.actors.views.case_ids import fixed_time

    try:
        return fixed_time(given, time.time_ns() // 1_000_000)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
