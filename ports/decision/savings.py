"""What every pricing method takes, and what it gives."""

from decimal import Decimal
from typing import TypeVar

from attrs import Factory, frozen

from . import billing, times, wording
from .measures import kind_of
from .plant import PlantSettings
from .shapes import Json, exact
from .tariff import ONE, ZERO

T = TypeVar("T")


class Missing(Exception):
    """Names the input without which there is no price."""


def given(value: T | None, name: str) -> T:
    if value is None:
        raise Missing(name)
    return value


@frozen(kw_only=True)
class Saving:
    """Amounts are in rupees for the finding's month, before duty."""

    inr: Decimal
    low: Decimal
    high: Decimal
    basis: str
    """The method and its assumptions, in words."""
    steps: list[str]
    """The sum, a line at a time, with units."""
    terms: dict[str, Decimal]
    """The numbers that were multiplied."""
    line: str
    limits: dict[str, Decimal]
    """For the bill line, and for any part of it, the most that all live cards may claim together."""
    shares: dict[str, Decimal] = Factory(dict)
    """For a limit on which only a part of the amount falls, that part."""
    line_inr: Decimal | None = None
    """How far the line can fall, if the month's bill says so."""
    at_least: bool = False
    """Whether the month has cost this much already, so that a milder finding in it takes nothing off."""
    kwh: Decimal = ZERO
    target: Decimal | None = None
    """The reading past which nothing more is saved, if that comes before the baseline."""
    notes: list[str] = Factory(list)
    """What the range rests on."""


class Inputs:
    def __init__(self, request: Json, plant: PlantSettings) -> None:
        finding = request["finding"]
        evidence = finding["evidence"]
        self.plant = plant
        self.tariff = given(plant.tariff, "tariff")
        self.zone = times.zone_of(plant.time_zone)
        self.category = finding["category"]
        self.assets = list(dict.fromkeys(finding["assets"]))
        self.details = request["details"]
        self.pricing = request["pricing"]
        self.uncertainty = exact(self.pricing["uncertainty"])
        self.kind = kind_of(evidence["metric"])
        self.baseline = exact(evidence["baseline_value"])
        self.actual = exact(evidence["actual_value"])
        self.window = times.window(evidence["window"], self.zone)
        self.hours = round(Decimal(self.window.seconds) / 3600, 6)
        self.month = billing.month_of(self.window, self.zone)
        self.month_hours = Decimal(billing.hours_in(self.month))
        self._bill = request["plant"].get("bill") or {}
        simulation = request.get("simulation")
        self.achievable = exact(simulation["achievable_share"]) if simulation else ONE

    def billed(self, figure: str) -> Decimal | None:
        """One of the month's figures, if its bill is on record and gives it."""
        value = self._bill.get(figure)
        return None if value is None else exact(value)

    @property
    def month_is_whole(self) -> bool:
        return bool(self._bill) and not self._bill["until"]

    @property
    def is_after_the_bill(self) -> bool:
        """Whether the month's figures to date end before the evidence does."""
        until = self._bill.get("until")
        return until is not None and times.instant(until) < self.window.end

    @property
    def month_words(self) -> str:
        return wording.month_name(self.month) + (" to date" if self._bill.get("until") else "")

    @property
    def month_kwh(self) -> Decimal:
        kwh = self.billed("kwh")
        if kwh is not None:
            return kwh
        typical = given(self.plant.monthly_kwh, "monthly_kwh")
        kvah = self.billed("kvah")
        return typical if kvah is None else min(typical, kvah)

    @property
    def most_kwh(self) -> Decimal:
        """For checks of the evidence, which a month to date would fail for being short."""
        return max(self.billed("kwh") or ZERO, self.plant.monthly_kwh or ZERO)

    @property
    def movable_kw(self) -> Decimal | None:
        loads = [exact(one["movable_kw"]) for one in self.details.values() if "movable_kw" in one]
        return sum(loads, ZERO) if loads else None

    @property
    def metered_kwh(self) -> dict[str, Decimal]:
        """What each of the finding's assets uses in a month. Empty unless that is on record for all."""
        each = {asset: self.details.get(asset, {}).get("monthly_kwh") for asset in self.assets}
        return {} if None in each.values() else {asset: exact(kwh) for asset, kwh in each.items()}

    @property
    def energy_rate(self) -> Decimal:
        return given(self.tariff.energy_rate, "tariff.energy_per_kwh")

    @property
    def demand_rate(self) -> Decimal:
        return given(self.tariff.demand_per_kva_month, "tariff.demand_per_kva_month")
