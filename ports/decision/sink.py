"""CardSink: one file a card, in the data folder."""

import asyncio

import orjson

from recloser import Call, PortActor, Result, non_retryable, ok, retryable, write_once
from recloser.ports.decision.card import CARD_ID


class CardSink(PortActor):
    async def handle(self, call: Call) -> Result:
        card = call.body["prescription"]
        if not CARD_ID.fullmatch(card["id"]):
            return non_retryable("bad_card_id", "a card's id names its folder, and this one is not ours")
        file = self.plant.data_dir / "cards" / self.plant.id / card["id"] / "prescription.json"
        data = orjson.dumps(card, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
        try:
            await asyncio.to_thread(write_once, file, data)
        except OSError as error:
            return retryable("cannot_write", f"{file}: {error.strerror}")
        return ok({"card_id": card["id"]})
