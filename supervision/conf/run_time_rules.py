"""What a plant that is added at run time may not set. Its settings may have come from its tenant."""

from collections.abc import Mapping

from recloser.actors.model.outcomes import StepError
from recloser.actors.model.values import Json
from recloser.actors.plant import PortSpec, WebhookSpec
from recloser.actors.route import Route
from recloser.actors.settings.conf_errors import Where, mistake, unknown
from recloser.actors.settings.typed import keys_of

from .port_specs import BUILT_IN, POLICY_KEYS, actor_of, is_http

_ONLY_IN_FILES = "a plant that is added at run time cannot set this; put it in the registry or in a plant's file"


def check_port(entry: Mapping[str, Json], shared: PortSpec, where: Where) -> None:
    """It runs before the entry is built, since building imports code and reads files."""
    kind = entry.get("type", shared.facts["type"])
    is_bound = bool(getattr(shared.settings, "allow_hosts", None))
    has_proxy = bool(getattr(shared.settings, "proxy", None))
    if kind != shared.facts["type"] and (is_bound or has_proxy or str(kind) not in BUILT_IN):  # it would start afresh
        raise mistake((*where, "type"), _ONLY_IN_FILES)
    actor = actor_of(kind, where)
    allowed = {"type", "side_effect", *POLICY_KEYS, *actor.run_time_keys} - ({"allow_hosts"} if is_bound else set())
    if refused := entry.keys() - allowed:
        key = min(refused)
        is_known = key == "isolation" or key in keys_of(actor.Settings)
        raise mistake((*where, key), _ONLY_IN_FILES if is_known else unknown("key", key, allowed))
    headers = entry.get("headers")
    for name in headers if isinstance(headers, dict) else ():
        if name.lower() == "host":  # a server that holds many sites would hand the request to another of them
            raise mistake((*where, "headers", name), _ONLY_IN_FILES)


def check_token_url(own: PortSpec, shared: PortSpec, where: Where) -> None:
    """The token service is one more host that the port calls, so the registry's `allow_hosts` bounds it too."""
    ours, theirs = shared.settings, own.settings
    if not (is_http(ours) and ours.allow_hosts and is_http(theirs) and theirs.oauth2):
        return
    if ours.oauth2 and ours.oauth2.token_url == theirs.oauth2.token_url:
        return
    from recloser.ports.http.allowed_hosts import AllowedHosts

    try:
        AllowedHosts(ours.allow_hosts).checked(theirs.oauth2.token_url)
    except StepError as error:
        raise mistake((*where, "oauth2", "token_url"), str(error)) from None


def check_webhook(webhook: WebhookSpec, shared: WebhookSpec | None, routes: Mapping[str, Route], where: Where) -> None:
    if routes[webhook.route].internal and not (shared and shared.route == webhook.route):
        raise mistake((*where, "route"), "it is `internal`, so only the registry or a plant's file can name it")
