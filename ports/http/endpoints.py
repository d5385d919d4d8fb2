"""Which endpoint a call goes to, where the URL's host comes from data."""

from functools import lru_cache

from pyreqwest.http import Url

from recloser.actors.model.calls import Call
from recloser.actors.model.endpoints import Endpoint
from recloser.actors.model.outcomes import StepError

from .requests import Template

_KEPT_CHARACTERS = 500

_template = lru_cache(maxsize=1024)(Template)


def endpoint_of(url_template: str, call: Call) -> Endpoint:
    """Where data gives the whole URL the path counts too, since customers may share a host."""
    try:
        url = Url(_template(url_template.partition("#")[0]).url(call))
    except (StepError, ValueError):  # the port refuses this call, and says why
        return Endpoint("", "")
    path = url.path if url_template.startswith("{") and url_template.endswith("}") else ""
    return Endpoint(url.origin_ascii[:_KEPT_CHARACTERS], path[:_KEPT_CHARACTERS])
