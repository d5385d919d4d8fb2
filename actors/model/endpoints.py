"""A port whose host comes from data calls many services. Each is an endpoint, and is up or down by itself."""

from collections import OrderedDict
from typing import NamedTuple, TypeVar

T = TypeVar("T")

KEPT_ENDPOINTS = 10_000


class Endpoint(NamedTuple):
    origin: str
    path: str
    """Never shown, since it may hold a credential."""


class ByEndpoint(OrderedDict[Endpoint, T]):
    """Data can name any number of endpoints, so those that were set longest ago are forgotten."""

    def __setitem__(self, endpoint: Endpoint, value: T) -> None:
        super().__setitem__(endpoint, value)
        self.move_to_end(endpoint)
        if len(self) > KEPT_ENDPOINTS:
            self.popitem(last=False)
