"""Runs the named suites, and prints each one's figures as JSON."""

import argparse
import importlib
import json
import os
import pkgutil
import signal
import sys

import benchmarks
from benchmarks import rig


def main():
    modules = (
        importlib.import_module(f"benchmarks.{m.name}")
        for m in pkgutil.iter_modules(benchmarks.__path__)
        if m.name[0] != "_" and not m.ispkg
    )
    suites = {module.__name__.rpartition(".")[2]: module for module in modules if hasattr(module, "measure")}
    listing = "\n".join(f"  {name:12} {module.__doc__.splitlines()[0]}" for name, module in suites.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks", epilog=listing, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="default: reference; `all` runs every one")
    chosen = parser.parse_args().suites or ["reference"]
    if unknown := set(chosen) - {*suites, "all"}:
        parser.error(f"no such suite: {', '.join(unknown)}")
    if rig.RESTATE_SERVER and not rig.is_cut_off():
        in_namespace = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
        os.execvp("unshare", [*in_namespace, sys.executable, "-m", "benchmarks", *chosen])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    for name in suites if "all" in chosen else chosen:
        print(json.dumps({name: suites[name].measure()}, indent=1), flush=True)


main()
