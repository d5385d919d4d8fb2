"""What ending a fault is worth in a month, from its evidence and the plant's tariff. Pure, and in Decimal."""

from collections.abc import Callable
from decimal import ROUND_HALF_UP, Decimal
from typing import TypeVar
from urllib.parse import urlencode

from attrs import frozen

from recloser.ports.decision import time_of_day, times
from recloser.ports.decision.measures import Kind, kind_of
from recloser.ports.decision.plant import PlantSettings, Tariff
from recloser.ports.decision.shapes import Json
from recloser.ports.decision.wording import figure

T = TypeVar("T")

ZERO, ONE = Decimal(0), Decimal(1)
MONTH_HOURS = Decimal(720)
CONTRACT_HEADROOM = Decimal("1.1")
LEAST_LOAD_FACTOR = Decimal("0.02")
"""A peak that the plant's consumption would fill less of than this is a metering or set-up mistake."""


class Missing(Exception):
    """Names the input without which there is no price."""


@frozen
class Saving:
    inr: Decimal
    kwh: Decimal
    basis: str
    """The method and its assumptions, in words, with no amount of money."""
    terms: dict[str, Decimal]
    """The numbers that were multiplied."""
    least_share: Decimal = ONE
    """How much of it remains if the fault happened only in the finding's window."""
    is_ceiling: bool = False


class Inputs:
    def __init__(self, request: Json, plant: PlantSettings) -> None:
        evidence, simulation = request["finding"]["evidence"], request.get("simulation")
        self.plant, self.tariff = plant, _given(plant.tariff, "tariff")
        self.assets, self.details, self.pricing = request["finding"]["assets"], request["details"], request["pricing"]
        self.metric, self.kind = evidence["metric"], kind_of(evidence["metric"])
        self.baseline, self.actual = exact(evidence["baseline_value"]), exact(evidence["actual_value"])
        self.window = times.window(evidence["window"], times.zone_of(plant.time_zone))
        self.hours = Decimal(self.window.seconds) / 3600
        self.achievable = exact(simulation["achievable_share"]) if simulation else ONE

    @property
    def monthly_kwh(self) -> Decimal:
        return _given(self.plant.monthly_kwh, "monthly_kwh")

    @property
    def energy_rate(self) -> Decimal:
        return _given(self.tariff.energy_per_kwh, "tariff.energy_per_kwh")

    @property
    def demand_rate(self) -> Decimal:
        return _given(self.tariff.demand_per_kva_month, "tariff.demand_per_kva_month")


def exact(number: float) -> Decimal:
    return Decimal(str(number))


def price(request: Json, plant: PlantSettings) -> Json:
    """The calculator's reply. Raises `Missing`."""
    inputs = Inputs(request, plant)
    name = _method(inputs)
    saving, doubt = _METHODS[name][0](inputs), exact(inputs.pricing["uncertainty"])
    low, high = saving.inr * min(1 - doubt, saving.least_share), saving.inr * (1 if saving.is_ceiling else 1 + doubt)
    factor = _given(plant.emission_factor_kg_per_kwh, "emission_factor_kg_per_kwh") if saving.kwh else ZERO
    terms = {term: f"{round(value, 6).normalize():f}" for term, value in saving.terms.items()}
    return {
        "reference": f"{name}?{urlencode(terms)}",
        "tariff": inputs.tariff.name,
        "basis": saving.basis,
        "inr_monthly": _rounded(saving.inr, "0.01"),
        "kwh_monthly": _rounded(saving.kwh, "0.1"),
        "tco2e_monthly": _rounded(saving.kwh * factor / 1000, "0.001"),
        "confidence_interval": [_rounded(low, "0.01"), _rounded(high, "0.01")],
    }


def _given(value: T | None, name: str) -> T:
    if value is None:
        raise Missing(name)
    return value


def _rounded(value: Decimal, step: str) -> float:
    return float(max(value, ZERO).quantize(Decimal(step), ROUND_HALF_UP))


def _method(inputs: Inputs) -> str:
    names: list[str] = inputs.pricing["methods"]
    for name in names:
        if inputs.kind in _METHODS[name][1]:
            return name
    wanted = dict.fromkeys(_METRIC_WORDS[kind] for name in names for kind in _METHODS[name][1])
    raise Missing(f"evidence.metric in {' or '.join(wanted)}")


def _billed_kva(peak: Decimal, tariff: Tariff) -> Decimal:
    if (contract := tariff.contract_demand_kva) is None:
        return peak
    excess = max(peak - contract, ZERO)
    return max(peak, contract * tariff.minimum_billed_share) + excess * (tariff.excess_demand_multiplier - 1)


def _check_peak(inputs: Inputs, *peaks: Decimal) -> None:
    if min(peaks) <= 0:
        raise Missing("evidence values above zero")
    if inputs.plant.monthly_kwh and max(peaks) * MONTH_HOURS * LEAST_LOAD_FACTOR > inputs.plant.monthly_kwh:
        raise Missing(f"monthly_kwh that fits a demand of {figure(max(peaks))} kVA")


def _demand(inputs: Inputs) -> Saving:
    _check_peak(inputs, inputs.baseline, inputs.actual)
    after = inputs.actual - (inputs.actual - inputs.baseline) * inputs.achievable
    kva = _billed_kva(inputs.actual, inputs.tariff) - _billed_kva(after, inputs.tariff)
    basis = f"the demand charge on a peak of {figure(inputs.actual)} kVA less that on {figure(after)} kVA"
    terms = {"billed_kva": kva, "rate": inputs.demand_rate}
    return Saving(kva * inputs.demand_rate, ZERO, f"{basis}, if this peak sets the month's bill", terms)


def _contract_demand(inputs: Inputs) -> Saving:
    peak, stated = sorted((inputs.baseline, inputs.actual))
    _check_peak(inputs, peak, stated)
    contract, floor = inputs.tariff.contract_demand_kva or stated, inputs.tariff.minimum_billed_share
    proposed = peak * CONTRACT_HEADROOM
    kva = max(peak, contract * floor) - max(peak, proposed * floor)
    basis = f"the lower minimum charge of a {figure(proposed)} kVA contract in place of {figure(contract)} kVA"
    return Saving(kva * inputs.demand_rate, ZERO, basis, {"billed_kva": kva, "rate": inputs.demand_rate})


def _power_factor(inputs: Inputs) -> Saving:
    clause = _given(inputs.tariff.power_factor, "tariff.power_factor")
    baseline, actual = abs(inputs.baseline), abs(inputs.actual)
    if not (0 < baseline <= 1 and 0 < actual <= 1):
        raise Missing("evidence values that are power factors, between 0 and 1")

    def points(factor: Decimal) -> Decimal:
        return (max(clause.threshold - factor, ZERO) - max(clause.threshold - baseline, ZERO)) * 100

    once = baseline + (actual - baseline) * min(inputs.hours / MONTH_HOURS, ONE)
    terms = {
        "points": points(actual),
        "per_point": clause.penalty_per_point,
        "monthly_kwh": inputs.monthly_kwh,
        "rate": inputs.energy_rate,
    }
    inr = points(actual) * clause.penalty_per_point * inputs.monthly_kwh * inputs.energy_rate
    basis = f"the penalty below {figure(clause.threshold)}, if the month's power factor stays at {figure(actual)}"
    return Saving(inr, ZERO, basis, terms, points(once) / points(actual) if inr > 0 else ONE)


def _leading_power_factor(inputs: Inputs) -> Saving:
    if _given(inputs.tariff.power_factor, "tariff.power_factor").leading_too:
        return _power_factor(inputs)
    return Saving(ZERO, ZERO, "nothing, since the tariff has no penalty for a leading power factor", {})


def _over_a_month(inputs: Inputs, gap: Decimal, rate: Decimal, what: str, *, saves_energy: bool) -> Saving:
    """`gap` is in the metric's unit. The playbook says how often it recurs, and the month cannot hold more than fit."""
    if not inputs.hours:
        raise Missing("evidence.window with a length")
    once = gap * inputs.hours if inputs.kind == "power" else gap
    if once > inputs.monthly_kwh * max(inputs.hours / MONTH_HOURS, ONE):
        raise Missing(f"monthly_kwh that fits {figure(once)} kWh in the finding's window")
    repeats = min(exact(inputs.pricing["times_per_month"]), MONTH_HOURS / inputs.hours)
    basis = f"{figure(once)} kWh {what}, assumed to recur {figure(repeats)} times a month"
    return _capped(inputs, once, once * repeats, rate, basis, saves_energy)


def _capped(inputs: Inputs, once: Decimal, month: Decimal, rate: Decimal, basis: str, saves_energy: bool) -> Saving:
    most = exact(inputs.pricing["max_share"])
    kwh = max(min(month, inputs.monthly_kwh * most), ZERO)
    if is_ceiling := kwh < month:
        basis += f", and capped at {figure(most * 100)}% of the plant's consumption"
    terms, least_share = {"kwh": kwh, "rate": rate}, once / kwh if kwh else ONE
    return Saving(kwh * rate, kwh if saves_energy else ZERO, basis, terms, least_share, is_ceiling)


def _energy(inputs: Inputs) -> Saving:
    if inputs.kind in ("energy", "power"):
        gap = inputs.actual - inputs.baseline
        return _over_a_month(inputs, gap, inputs.energy_rate, "above the baseline", saves_energy=True)
    wasted, (used, whose) = _wasted_share(inputs), _consumption(inputs)
    basis = f"{figure(wasted * 100)}% of the {figure(used)} kWh a month {whose}, if the fault persists"
    once = wasted * used * min(inputs.hours / MONTH_HOURS, ONE)
    return _capped(inputs, once, wasted * used, inputs.energy_rate, basis, True)


def _wasted_share(inputs: Inputs) -> Decimal:
    baseline, actual = inputs.baseline, inputs.actual
    if inputs.kind == "loss_percent":
        if not (0 <= baseline <= 100 and 0 <= actual <= 100):
            raise Missing("evidence values that are percentages")
        return (actual - baseline) / 100
    if min(baseline, actual) <= 0:
        raise Missing("evidence values above zero")
    return max(1 - (actual / baseline if inputs.kind == "efficiency" else baseline / actual), ZERO)


def _consumption(inputs: Inputs) -> tuple[Decimal, str]:
    metered = [inputs.details.get(asset, {}).get("monthly_kwh") for asset in dict.fromkeys(inputs.assets)]
    if None not in metered:
        return min(sum(map(exact, metered), ZERO), inputs.monthly_kwh), "on record for this equipment"
    system = _given(inputs.pricing["system"], "the asset's monthly_kwh")
    part = _given(inputs.plant.load_shares.get(system), f"load_shares.{system}, or the asset's monthly_kwh")
    return inputs.monthly_kwh * part, f"that the plant puts down to {system.replace('_', ' ')} as a whole"


def _time_of_day(inputs: Inputs) -> Saving:
    zones = _given(inputs.tariff.time_of_day or None, "tariff.time_of_day")
    zone = times.zone_of(_given(inputs.plant.time_zone, "time_zone"))
    spread = time_of_day.paid(zones, inputs.window, zone) - time_of_day.cheapest(zones)[0]
    gap = (inputs.actual - inputs.baseline) * inputs.achievable
    return _over_a_month(inputs, gap, inputs.energy_rate * spread, "moved to the cheapest hours", saves_energy=False)


def _source_mix(inputs: Inputs) -> Saving:
    rate = inputs.energy_rate - _given(inputs.tariff.own_generation_per_kwh, "tariff.own_generation_per_kwh")
    gap = abs(inputs.actual - inputs.baseline)
    return _over_a_month(inputs, gap, rate, "from own generation in place of the grid", saves_energy=False)


_METHODS: dict[str, tuple[Callable[[Inputs], Saving], tuple[Kind, ...]]] = {
    "demand": (_demand, ("demand",)),
    "contract_demand": (_contract_demand, ("demand",)),
    "power_factor": (_power_factor, ("power_factor",)),
    "leading_power_factor": (_leading_power_factor, ("power_factor",)),
    "time_of_day": (_time_of_day, ("energy", "power")),
    "source_mix": (_source_mix, ("energy", "power")),
    "energy": (_energy, ("energy", "power", "intensity", "efficiency", "loss_percent")),
}
_METRIC_WORDS = {"demand": "kVA", "energy": "kWh", "power": "kW", "power_factor": "power factor"} | dict.fromkeys(
    ("intensity", "efficiency", "loss_percent"), "a ratio such as specific power"
)
