"""Runs commands in this process, which saves starting Python for each."""

import json

from click.testing import CliRunner

from recloser.supervision.cli import cli


def recloser(node, *arguments, expect=0):
    """`node` is the one whose data folder to name, or None."""
    given = [*map(str, arguments), *(["--data", str(node.data)] if node else [])]
    result = CliRunner().invoke(cli, given, prog_name="recloser", catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return result


def ask(node, *arguments, expect=0):
    return json.loads(recloser(node, *arguments, "--json", expect=expect).stdout)
