"""Savings on the energy charge: energy that is not used, or is bought in cheaper hours or from a cheaper source."""

from decimal import Decimal

from attrs import evolve

from . import time_of_day
from .savings import Inputs, Missing, Saving, given
from .tariff import ONE, ZERO
from .wording import figure, in_full, rupees

LINE = "energy"


def less_energy(inputs: Inputs) -> Saving:
    if inputs.kind not in ("energy", "power"):
        return _standing_loss(inputs)
    tariff = inputs.tariff
    adder = time_of_day.cheapest(tariff)  # with no time zone, the window's hours are not known
    if inputs.plant.time_zone:
        adder = time_of_day.mean(tariff, inputs.window, inputs.zone)
    rate = inputs.energy_rate + adder
    steps = [f"In those hours a unit cost INR {in_full(inputs.energy_rate)} {_signed(adder)}"] if adder else []
    seen = _in_window(inputs, inputs.actual - inputs.baseline)
    return _once(inputs, seen, rate, "above the baseline", steps, saves_energy=True)


def cheaper_hours(inputs: Inputs) -> Saving:
    tariff = inputs.tariff
    given(tariff.time_of_day or None, "tariff.time_of_day")
    given(inputs.plant.time_zone, "time_zone")
    is_daily = inputs.hours >= 24  # then the finding is about the dearest hours of each day
    paid = time_of_day.dearest(tariff) if is_daily else time_of_day.mean(tariff, inputs.window, inputs.zone)
    least = time_of_day.cheapest(tariff)
    base = inputs.energy_rate
    steps = [
        f"A unit cost INR {in_full(base + paid)} then, and costs INR {in_full(base + least)} in the cheapest hours"
    ]
    moved = _in_window(inputs, inputs.actual - inputs.baseline) * inputs.achievable
    if inputs.movable_kw is not None:
        hours = min(inputs.hours, time_of_day.cheapest_hours(tariff) * max(inputs.hours / 24, ONE))
        moved = min(moved, inputs.movable_kw * hours)
    saving = _once(inputs, moved, paid - least, "moved to the cheapest hours", steps, saves_energy=False)
    spread = time_of_day.dearest(tariff) - least
    return evolve(saving, limits=saving.limits | {f"{LINE}/time_of_day": inputs.month_kwh * spread})


def own_supply(inputs: Inputs) -> Saving:
    own = given(inputs.tariff.own_generation_per_kwh, "tariff.own_generation_per_kwh")
    grid = inputs.energy_rate
    if inputs.plant.time_zone and inputs.hours < 24:
        grid += time_of_day.mean(inputs.tariff, inputs.window, inputs.zone)
    steps = [f"A unit costs INR {in_full(grid)} from the grid, and INR {in_full(own)} from own generation"]
    seen = _in_window(inputs, abs(inputs.actual - inputs.baseline))
    return _once(inputs, seen, max(grid - own, ZERO), "bought in place of own generation", steps, saves_energy=False)


def _signed(adder: Decimal) -> str:
    return f"{'+' if adder > 0 else '-'} INR {in_full(abs(adder))} for the time of day"


def _in_window(inputs: Inputs, gap: Decimal) -> Decimal:
    """The kWh that a gap in the metric's unit comes to."""
    if not inputs.hours:
        raise Missing("evidence.window with a length")
    kwh = gap * inputs.hours if inputs.kind == "power" else gap
    if kwh > max(inputs.month_kwh, inputs.most_kwh) * max(inputs.hours / inputs.month_hours, ONE):
        raise Missing(f"monthly_kwh that fits {figure(kwh)} kWh in the finding's window")
    return max(round(kwh, 3), ZERO)


def _once(inputs: Inputs, seen: Decimal, rate: Decimal, what: str, steps: list[str], *, saves_energy: bool) -> Saving:
    """The amount is the one event that was seen. That it may recur only raises the top of the range."""
    windows = inputs.month_hours / inputs.hours
    if inputs.kind == "power":
        steps = [
            *steps,
            f"{in_full(round(seen / inputs.hours, 3))} kW x {in_full(inputs.hours)} h = {in_full(seen)} kWh",
        ]
    kwh = seen
    if windows < 1:
        kwh = round(seen * windows, 3)
        steps = [
            *steps,
            f"{in_full(seen)} kWh x {inputs.month_hours} h of {in_full(inputs.hours)} h = {in_full(kwh)} kWh",
        ]
    repeats = min(Decimal(str(inputs.pricing["times_per_month"])), windows)
    most = max(kwh, seen * repeats) * (1 + inputs.uncertainty)
    saving = _priced(inputs, kwh, most, rate, steps, saves_energy=saves_energy)
    note = f"Only what was seen is counted. The range allows for {figure(repeats)} such events a month."
    return evolve(
        saving,
        low=saving.inr * (1 - inputs.uncertainty),
        basis=f"the cost of {figure(seen)} kWh {what} in {inputs.month_words}{saving.basis}",
        at_least=True,
        notes=[note] if repeats > 1 else [],
    )


def _standing_loss(inputs: Inputs) -> Saving:
    """A ratio such as specific power shows the state that the equipment is in, which lasts until it is repaired."""
    wasted, how = _wasted_share(inputs)
    rate = inputs.energy_rate
    limits = {}
    if not inputs.metered_kwh:
        system = given(inputs.pricing["system"], "the asset's monthly_kwh")
        part = given(inputs.plant.load_shares.get(system), f"load_shares.{system}, or the asset's monthly_kwh")
        used = inputs.month_kwh * part
        whose = f"that the plant puts down to {system.replace('_', ' ')} as a whole"
        # Every machine with this fault is priced on the same whole system, so together they claim it once.
        limits = {f"{LINE}/{system}": used * rate, f"{LINE}/{system}/{inputs.category}": used * wasted * rate}
    else:
        used = min(sum(inputs.metered_kwh.values(), ZERO), inputs.month_kwh)
        whose = "on record for this equipment"
    kwh = round(used * wasted, 3)
    steps = [f"{in_full(used)} kWh x {how} = {in_full(kwh)} kWh"]
    saving = _priced(inputs, kwh, kwh * (1 + inputs.uncertainty), rate, steps, saves_energy=True)
    saving = _within_assets(inputs, saving, f"fault/{inputs.category}", kwh * rate)
    return evolve(
        saving,
        low=saving.inr * min(inputs.hours / inputs.month_hours, 1 - inputs.uncertainty),
        basis=f"{figure(wasted * 100)}% of the {figure(used)} kWh a month {whose}, while the fault lasts{saving.basis}",
        limits=saving.limits | limits,
        notes=["The low end is what the fault cost in the hours that were seen."],
    )


def _wasted_share(inputs: Inputs) -> tuple[Decimal, str]:
    baseline = inputs.baseline
    actual = inputs.actual
    if inputs.kind == "loss_percent":
        if not (0 <= baseline <= 100 and 0 <= actual <= 100):
            raise Missing("evidence values that are percentages")
        return max(actual - baseline, ZERO) / 100, f"({in_full(actual)}% - {in_full(baseline)}%)"
    if min(baseline, actual) <= 0:
        raise Missing("evidence values above zero")
    less, more = (actual, baseline) if inputs.kind == "efficiency" else (baseline, actual)
    return max(1 - less / more, ZERO), f"(1 - {in_full(less)} / {in_full(more)})"


def _priced(
    inputs: Inputs, kwh: Decimal, most_kwh: Decimal, rate: Decimal, steps: list[str], *, saves_energy: bool
) -> Saving:
    """Under kVAh billing a kWh is priced as one kVAh, the least that it can be."""
    share = Decimal(str(inputs.pricing["max_share"]))
    cap = inputs.month_kwh * share
    basis = ""
    if kwh > cap:
        kwh = cap
        basis = f", capped at {figure(share * 100)}% of the plant's consumption"
        steps = [*steps, f"At most {in_full(share * 100)}% of {in_full(inputs.month_kwh)} kWh = {in_full(cap)} kWh"]
    lowest_charge = inputs.month_kwh * (inputs.energy_rate + time_of_day.cheapest(inputs.tariff))
    saving = Saving(
        inr=kwh * rate,
        low=ZERO,
        high=min(most_kwh, inputs.most_kwh * share) * rate,
        basis=basis,
        steps=[*steps, f"{in_full(kwh)} kWh x INR {in_full(rate)} a unit = {rupees(kwh * rate)}"],
        terms={"kwh": kwh, "rate": rate},
        line=LINE,
        limits={LINE: lowest_charge},
        kwh=kwh if saves_energy else ZERO,
    )
    cost = sum(inputs.metered_kwh.values(), ZERO) * max(rate, inputs.energy_rate)
    return _within_assets(inputs, saving, "asset", cost)


def _within_assets(inputs: Inputs, saving: Saving, what: str, most: Decimal) -> Saving:
    """Gives each metered asset a limit of its own. `most` and the claim are spread over them by their consumption."""
    used = inputs.metered_kwh
    total = sum(used.values(), ZERO)
    shares = {f"{LINE}/{what}/{asset}": kwh / total if total else ONE for asset, kwh in used.items()}
    limits = {line: most * share for line, share in shares.items()}
    parts = {line: share for line, share in shares.items() if share < 1}
    return evolve(saving, limits=saving.limits | limits, shares=saving.shares | parts)
