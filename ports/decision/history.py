"""What the plant's store keeps of each finding: its newest version, its last card, and whether it is closed."""

from recloser.ports.decision.shapes import Json


def as_seen_by(record: Json, case_id: str) -> Json:
    """The record without this case's own card, which a redriven case would otherwise take for an earlier one."""
    record = {"newest": 1, "closed_by": None, "card": None, "card_before": None} | (record or {})
    if record["card"] and record["card"]["case_id"] == case_id:
        return record | {"card": record["card_before"], "card_before": None}
    return record


def with_card(record: Json, case_id: str, finding: Json, card: Json, proposal: str, action: str) -> Json:
    noted = {
        "case_id": case_id,
        "card_id": card["id"],
        "proposal": proposal,
        "first_recommended_at": card["first_recommended_at"],
        "category": finding["category"],
        "assets": finding["assets"],
        "action": action,
        "owner": card["who"],
    }
    return record | {"card": noted, "card_before": record["card"]}
