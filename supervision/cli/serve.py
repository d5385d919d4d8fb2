"""`serve`, `stop` and `reload`."""

import ipaddress
import logging
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from recloser.ports import linux

from ..client.errors import BadSetup
from ..monitoring import logs
from .options import SAMPLE_CONF, BadInput, Common, Failure, common, fleet_option, require_fleet_extra

if TYPE_CHECKING:
    from ..conf.model import Conf
    from ..launcher import Launcher

_PEM_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

WORKERS_PER_GATEWAY = 3
"""A case costs its gateway a quarter to a third of what it costs its worker, even if its ports do next to nothing."""


def _cores() -> int:
    return linux.allowed_cores() or os.cpu_count() or 1


def default_gateways(workers: int) -> int:
    return max(1, workers // WORKERS_PER_GATEWAY)


workers_option = click.option(
    "--workers",
    type=click.IntRange(1),
    default=_cores,
    help="Worker processes, at most one for each of the data folder's shards.  [default: one a core]",
)


@contextmanager
def launched(
    options: Common,
    conf: "Conf",
    listen: tuple[str, int],
    workers: int,
    tls: Any = None,
    fleet: Any = None,
    gateways: int = 1,
) -> Iterator["Launcher"]:
    from recloser.ports.store.folder import FolderError

    from ..launcher import Launcher, LaunchError

    if not options.conf and (last := options.last_conf()) not in (None, SAMPLE_CONF):
        # Under the sample, that conf's cases would park, or go to the sample's ports.
        raise BadInput(f"{options.data} last ran with the conf in {last}; name a conf with --conf, or another --data")
    try:
        launcher = Launcher(conf, options.data, listen, workers, tls, fleet, gateways)
    except (FolderError, LaunchError) as error:
        raise BadInput(str(error)) from None
    try:
        with launcher:
            yield launcher
    except LaunchError as error:
        raise Failure(str(error)) from None


def catch_stop_signals() -> list[int]:
    """The first signal is noted in the list. A second Ctrl-C ends the node at once, which loses nothing either."""
    caught: list[int] = []
    launcher = os.getpid()

    def note(number: int, _: object) -> None:
        if os.getpid() != launcher:  # Thespian's admin inherits this handler
            os._exit(1)
        if caught and number == signal.SIGINT:
            raise KeyboardInterrupt
        caught.append(number)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, note)
    return caught


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise BadInput(f"--listen takes HOST:PORT, such as 127.0.0.1:8420, not {text}")
    return host.strip("[]") or "127.0.0.1", int(port)


def _fleet(url: str | None, node: str | None, advertise: str | None, host: str, behind_proxy: bool) -> object:
    from recloser.ports.store.folder import FolderError

    from ..client.tls import client_context

    if not (url and node):
        raise BadInput("a fleet's node needs both --fleet and --node")
    if advertise:
        _check_advertised(advertise, behind_proxy)
    elif host in ("0.0.0.0", "::"):
        raise BadInput(f"the other nodes cannot reach this one at {host}; give --advertise URL")
    require_fleet_extra()
    from ..fleet.joining import Fleet

    try:
        return Fleet(url, node, advertise, client_context(None))
    except (FolderError, BadSetup) as error:
        raise BadInput(str(error)) from None


def _check_advertised(text: str, behind_proxy: bool) -> None:
    try:
        url = urlsplit(text)
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and not url.query
    except ValueError:
        is_valid = False
    if not is_valid:
        raise BadInput(f"--advertise takes a URL, such as https://pune.example.com:8420, not {text}")
    if url.scheme == "http" and not (behind_proxy or _is_loopback(url.hostname or "")):
        raise BadInput(f"the nodes' token would go to {text} in the clear; use https, or give --behind-proxy")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@click.command()
@click.option("--listen", default="127.0.0.1:8420", show_default=True, metavar="HOST:PORT")
@workers_option
@click.option(
    "--gateways",
    type=click.IntRange(1),
    help="Processes that serve the API. A fleet's node has one.  [default: one for every three workers]",
)
@click.option("--tls-cert", type=_PEM_FILE, help="Serve HTTPS with this certificate and its chain.")
@click.option("--tls-key", type=_PEM_FILE, help="Its key, unless the same file holds that.")
@click.option("--tls-client-ca", type=_PEM_FILE, help="Admit only clients with a certificate from these authorities.")
@click.option("--behind-proxy", is_flag=True, help="Allow plain HTTP on an address other than loopback.")
@fleet_option("Be a node of the fleet that this PostgreSQL database holds.")
@click.option("--node", metavar="NAME", help="Its name in the fleet.")
@click.option("--advertise", metavar="URL", help="Where the other nodes reach it.  [default: as --listen]")
@common()
def serve(
    options: Common,
    listen: str,
    workers: int,
    gateways: int | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_client_ca: Path | None,
    behind_proxy: bool,
    fleet: str | None,
    node: str | None,
    advertise: str | None,
) -> None:
    """Run a node in the foreground, until SIGTERM or Ctrl-C drains it."""
    from recloser.actors.streams.durable_files import write_durably

    from . import tls

    address = _address(listen)
    if (tls_key or tls_client_ca) and not tls_cert:
        raise BadInput("--tls-key and --tls-client-ca need --tls-cert")
    if not (_is_loopback(address[0]) or tls_cert or behind_proxy):
        raise BadInput(
            f"tokens would cross the network in the clear on {address[0]}; give --tls-cert or --behind-proxy"
        )
    if fleet and gateways not in (None, 1):
        raise BadInput("a fleet's node has one gateway; leave out --gateways, and start more nodes")
    gateways = gateways or (1 if fleet else default_gateways(workers))
    try:
        context = tls_cert and tls.server_context(tls_cert, tls_key, tls_client_ca)
    except BadSetup as error:
        raise BadInput(str(error)) from None
    joining = _fleet(fleet, node, advertise, address[0], behind_proxy) if fleet or node or advertise else None
    logs.install()
    log = logging.getLogger("recloser")
    stop_asked = catch_stop_signals()
    conf = options.load_conf(holding=True)
    with launched(options, conf, address, workers, context, joining, gateways) as launcher:
        if tls_cert:
            with suppress(OSError):  # on a full disk, the last start's copy serves
                write_durably(launcher.folder.path / tls.OWN_CERTIFICATE, tls.leaf_of(tls_cert))
        log.info("serving", extra={"url": launcher.url, "data": launcher.folder.path})
        while not stop_asked:
            launcher.tend(0.25)
        log.info("draining")
        launcher.drain()


@click.command()
@common(remote=True, audited=True)
def stop(options: Common) -> None:
    """Drain the node and stop it. Unfinished cases stay on disk for the next start."""
    from .client import running_node

    options.client().post("stop", order=options.order())
    while not options.url and running_node(options.data) is not None:
        time.sleep(0.02)
    options.say({"status": "stopped"}, "Stopping." if options.url else "Stopped.")


@click.command()
@common(remote=True, audited=True)
def reload(options: Common) -> None:
    """Have the node read its conf folder again. A conf with a mistake changes nothing."""
    loaded = options.client().post("reload", order=options.order())
    changed = ", ".join(loaded["changed"]) or "nothing"
    lines = [f"Reloaded: {loaded['plants']} plant(s), {loaded['routes']} route(s). Changed: {changed}."]
    if loaded["restart_for"]:
        lines.append(f"The node still runs the old {', '.join(loaded['restart_for'])}: restart it for new code.")
    options.say(loaded, *lines)


COMMANDS = serve, stop, reload
