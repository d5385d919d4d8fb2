"""Writes conf folders."""

import json
import textwrap
from pathlib import Path


def write_conf(folder, ports=None, routes=None, plants=("acme",), files=None, **registry):
    """`routes` maps a name to its steps or its whole file. `plants` is names, or names with their files."""
    folder = Path(folder)
    plants = plants if isinstance(plants, dict) else {name: {} for name in plants}
    documents = {"registry.yaml": {"ports": ports or {}, **registry}}
    documents |= {f"plants/{name}.yaml": settings for name, settings in plants.items()}
    for name, route in (routes or {}).items():
        documents[f"routes/{name}.yaml"] = {"steps": route} if isinstance(route, list) else route
    for name, content in (documents | (files or {})).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = (
            textwrap.dedent(content) if isinstance(content, str) else json.dumps(content, indent=1, ensure_ascii=False)
        )
        (folder / name).write_text(text)
    return folder


def faked(*names, **options):
    """Registry entries for ports that a test replaces with fakes. Nothing listens at their address."""
    return {name: {"type": "http", "url": "http://127.0.0.1:9/", **options} for name in names}
