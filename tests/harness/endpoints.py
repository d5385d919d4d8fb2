"""The API's route table, which is filled when the gateway is imported."""

from recloser.supervision.gateway import actor, routing

assert actor.HANDLERS
ENDPOINTS = routing.ENDPOINTS
