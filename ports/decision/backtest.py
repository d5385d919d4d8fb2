"""Runs a period's findings through a plant's real route, and sets what the cards claimed beside what was billed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Literal

from attrs import asdict, frozen

from recloser.testing import Rehearsal

from . import billing, times
from .billing import Bill
from .power_factor_savings import month_factor
from .shapes import Json, exact
from .state import StateFile
from .tariff import ONE, ZERO, Tariff

LINES = {"demand": "Demand", "power_factor": "Power factor", "energy": "Energy"}
ROUNDING = 0.015

Check = Literal["ok", "in range", "OVER", "no bill", ""]


@frozen
class Comparison:
    """One bill line in one month, in rupees. `billed` and `can_fall` are None if the bill does not give them."""

    month: str
    line: str
    billed: float | None
    can_fall: float | None
    claimed: float
    """By the cards that were live at the month's end, and were priced on that month."""
    low: float
    high: float
    cards: int
    carried: float
    """By the live cards that were priced on an earlier month."""
    check: Check
    """Only cards that were priced blind can be `in range`: they claim too much, but their range holds the bill."""


@frozen
class Report:
    plant_id: str
    tariff: str
    is_blind: bool
    results: dict[str, int]
    undecided: int
    """How many findings failed, or were withheld because a port was down."""
    comparisons: list[Comparison]
    live_cards: list[Json]

    def count(self, check: Check) -> int:
        return sum(one.check == check for one in self.comparisons)


def run(
    conf: Json, plant_id: str, findings: Sequence[Json], bills: Sequence[Bill], state: StateFile, *, blind: bool
) -> Report:
    """It uses a scratch store and sends no card. Today's readings are left out, since they would clear old findings."""
    plant = conf.plants[plant_id]
    tariff = plant.typed_settings.tariff
    zone = times.zone_of(plant.typed_settings.time_zone)
    by_month = defaultdict(list)
    for finding in sorted(findings, key=lambda one: times.window(one["evidence"]["window"], zone).end):
        by_month[billing.month_of(times.window(finding["evidence"]["window"], zone), zone)].append(finding)
    known = {
        "assets": [asset.id for asset in state.assets],
        "roles": state.roles,
        "readings": [],
        "never_stop": state.never_stop,
        "billing": [] if blind else list(map(asdict, bills)),
    }
    bill_of = {bill.month: bill for bill in bills}
    results: Counter[str] = Counter()
    undecided = 0
    comparisons: list[Comparison] = []
    live: list[Json] = []
    with Rehearsal(conf, {"builder_read": known, "card_sink": {}}) as rehearsal:
        for month in sorted({*by_month, *bill_of}):
            for finding in by_month[month]:
                case = rehearsal.run("decision", finding, plant=plant_id).case
                result = case["reason"] or case["decision"] or case["state"]
                results["duplicate" if case["duplicate"] else result] += 1
                undecided += case["state"] != "terminal" or (case["reason"] or "").endswith("_down")
                rehearsal.calls.clear()
            live = list(_live_cards(rehearsal, plant_id))
            comparisons += _compare(month, charges(bill_of.get(month) or Bill(month), tariff), live, blind)
    return Report(plant_id, tariff.name, blind, dict(results.most_common()), undecided, comparisons, live)


def charges(bill: Bill, tariff: Tariff) -> dict[str, tuple[Decimal, Decimal]]:
    """For each line that the figures give: its charge with duty, and the most by which that could fall."""
    figures = map(billing.with_kwh(asdict(bill)).get, billing.FIGURES)
    kwh, kvah, stated, peak = (None if one is None else exact(one) for one in figures)
    lines = {}
    if peak is not None and tariff.demand_per_kva_month is not None:
        charge = tariff.billed_kva(peak) * tariff.demand_per_kva_month
        lines["demand"] = charge, charge - tariff.floor_kva * tariff.demand_per_kva_month
    rate = tariff.energy_rate
    factor = month_factor(tariff, kwh, kvah, stated)
    if kwh is not None and rate is not None:
        lines["energy"] = kwh * rate, kwh * rate
        if factor:
            units = tariff.charged_units(kwh, factor)
            lines["power_factor"] = (units - kwh) * rate, (units - tariff.charged_units(kwh, ONE)) * rate
    taxed = {}
    for line, (charge, can_fall) in lines.items():
        per_unit = (kwh or ZERO) * tariff.duty_per_kwh if line == "energy" else ZERO
        taxed[line] = charge * (1 + tariff.duty) + per_unit, can_fall * (1 + tariff.duty) + per_unit
    return taxed


def _live_cards(rehearsal: Rehearsal, plant_id: str) -> Iterator[Json]:
    values = {"shadow": "true"}  # a plant in shadow mode files its cards there, and for any other it adds nothing
    while True:
        page = rehearsal.ask("application", plant_id, path="cards", values=values)
        yield from page["cards"]
        if not page["next"]:
            return
        values["cursor"] = page["next"]


def _compare(
    month: str, billed: dict[str, tuple[Decimal, Decimal]], live: list[Json], blind: bool
) -> Iterator[Comparison]:
    for line in dict.fromkeys([*LINES, *(card["bill_line"] for card in live if card["bill_line"])]):
        on_line = [card for card in live if card["bill_line"] == line]
        own = [card for card in on_line if card["month"] == month]
        charge, can_fall = (float(round(one, 2)) for one in billed[line]) if line in billed else (None, None)
        highs = [card["confidence_interval"][1] for card in own]
        claimed = round(sum(card["inr_monthly"] for card in own), 2)
        low = round(sum(card["confidence_interval"][0] for card in own), 2)
        yield Comparison(
            month=month,
            line=line,
            billed=charge,
            can_fall=can_fall,
            claimed=claimed,
            low=low,
            high=round(sum(highs) if line == "energy" else max([claimed, *highs]), 2),
            cards=len(own),
            carried=round(sum(card["inr_monthly"] for card in on_line if card["month"] != month), 2),
            check=_check(claimed, low if blind else claimed, can_fall) if own else "",
        )


def _check(claimed: float, least: float, can_fall: float | None) -> Check:
    if can_fall is None:
        return "no bill"
    if claimed <= can_fall + ROUNDING:
        return "ok"
    return "in range" if least <= can_fall + ROUNDING else "OVER"
