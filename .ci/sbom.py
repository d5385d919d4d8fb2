"""Writes the CycloneDX bill of materials of the locked runtime into the folder given."""

import subprocess
import sys
import tempfile
from importlib.metadata import metadata
from pathlib import Path

project = metadata("recloser")
output = Path(sys.argv[1], f"recloser-{project['Version']}.cdx.json")

# The tool reads the root component only from a `[project]` table, and ours is in setup.cfg.
with tempfile.NamedTemporaryFile("w", suffix=".toml") as root:
    root.write(f'[project]\nname = "recloser"\nversion = "{project["Version"]}"\nlicense = "Apache-2.0"\n')
    root.flush()
    options = ["--pyproject", root.name, "--output-reproducible", "--output-file", str(output)]
    subprocess.run([sys.executable, "-m", "cyclonedx_py", "requirements", "requirements.lock", *options], check=True)
