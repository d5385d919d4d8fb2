import json
import logging
import tempfile
from pathlib import Path

import click

from tests.campaign.driver import Campaign


@click.command()
@click.option("--cases", default=100_000, show_default=True)
@click.option("--kills", default=1000, show_default=True)
@click.option("--seed", default=1, show_default=True)
@click.option("--skip-commit", is_flag=True, help="Take out the commit before a side effect. The check must then fail.")
@click.option("--keep", type=click.Path(path_type=Path), help="Work in this new folder, and leave it.")
def main(cases, kills, seed, skip_commit, keep):
    """Run a fault campaign against a scratch node. Exits 1 if a promise is broken."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    with tempfile.TemporaryDirectory(prefix="recloser-campaign-") as folder:
        report = Campaign(keep or Path(folder), seed, skip_commit=skip_commit).run(cases, kills)
    click.echo(json.dumps(report, indent=1))
    raise SystemExit(any(report["broken"].values()))


main()
