"""The endpoints that add and remove a plant while the node runs."""

from aiohttp import web

from recloser.actors.model.errors import Refusal
from recloser.actors.model.values import BadValue, decode, digest, encode, parse
from recloser.actors.settings.conf_errors import ConfError

from ..routing import ApiRequest, endpoint, json_reply

SETTINGS_BYTES = 64 << 10
SETTINGS_NESTING = 32


@endpoint("PUT", "/v1/plants/{plant}", "admin", query=("user", "why"), takes="PlantSettings")
async def put_plant(request: ApiRequest) -> web.Response:
    """Add a plant, or replace the settings of one that was added so. It takes cases at once."""
    gateway = request.gateway
    plant_id = request.path["plant"]
    data = await request.read(SETTINGS_BYTES)
    if len(data) > SETTINGS_BYTES:
        raise Refusal("too_large", "limit_settings_bytes", f"a plant's settings hold at most {SETTINGS_BYTES:,} bytes")
    document = parse(data or b"{}", SETTINGS_NESTING)
    if not isinstance(document, dict):
        raise BadValue("expected a JSON object with the keys of a plant's file")
    if gateway.conf.has_file_of(plant_id):
        raise _in_conf(plant_id)
    settings = encode(document)
    try:
        gateway.added_plants.built(gateway.conf, plant_id, settings)
    except ConfError as error:
        why = "the plant's settings are refused, and nothing has changed"
        raise Refusal("invalid", "bad_conf", why, mistakes=[str(mistake) for mistake in error.mistakes]) from None
    is_new = await _store(request, "plants add", settings) is None
    return json_reply({"plant_id": plant_id, "created": is_new}, 201 if is_new else 200)


@endpoint("DELETE", "/v1/plants/{plant}", "admin", query=("user", "why"))
async def delete_plant(request: ApiRequest) -> web.Response:
    """Remove a plant that was added at run time. Its cases stay, and those that are unfinished park."""
    gateway = request.gateway
    plant_id = request.path["plant"]
    if plant_id not in gateway.added_plants.settings:
        if gateway.conf.has_file_of(plant_id):
            raise _in_conf(plant_id)
        raise Refusal("not_found", "unknown_plant", f"unknown plant `{plant_id}`")
    await _store(request, "plants remove", None)
    return json_reply({"plant_id": plant_id})


async def _store(request: ApiRequest, action: str, settings: bytes | None) -> bytes | None:
    """Returns the settings before. The audit log gets their digest, since they may hold secrets."""
    plant_id = request.path["plant"]
    before = await request.gateway.change_plant(plant_id, settings)
    version = digest(decode(before)).hex()[:8] if before else None
    await request.audit(action, plant_id, dict(request.http.query), version)
    return before


def _in_conf(plant_id: str) -> Refusal:
    why = f"plant {plant_id} has the file plants/{plant_id}.yaml; change that, and reload"
    return Refusal("conflict", "plant_in_conf", why)
