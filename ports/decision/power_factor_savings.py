"""Savings from a better power factor. The bill takes the whole month's, so they do not add up."""

from decimal import Decimal

from .savings import Inputs, Missing, Saving, given
from .tariff import ONE, ZERO, Tariff
from .wording import figure, in_full, rupees

LINE = "power_factor"
UNSEEN_DROP = Decimal("0.05")
"""How far below the finding's reading the range lets the rest of an unbilled month lie."""


def month_factor(tariff: Tariff, kwh: Decimal | None, kvah: Decimal | None, stated: Decimal | None) -> Decimal | None:
    """A penalty follows the figure that the bill states, and kVAh billing follows the meter."""
    metered = kwh / kvah if kwh and kvah else None
    return (metered or stated) if tariff.bills_kvah else (stated or (metered and round(metered, 6)))


def lagging(inputs: Inputs) -> Saving:
    tariff = inputs.tariff
    if not tariff.bills_kvah:
        given(tariff.power_factor, "tariff.power_factor")
    baseline = abs(inputs.baseline)
    actual = abs(inputs.actual)
    if not (0 < baseline <= 1 and 0 < actual <= 1):
        raise Missing("evidence values that are power factors, between 0 and 1")
    rate = inputs.energy_rate

    def cost(kwh: Decimal, factor: Decimal) -> Decimal:
        return max(tariff.charged_units(kwh, factor) - tariff.charged_units(kwh, baseline), ZERO) * rate

    billed = month_factor(tariff, inputs.billed("kwh"), inputs.billed("kvah"), inputs.billed("power_factor"))
    if billed:
        factor = billed
        kwh = inputs.month_kwh
        basis = f"what the power factor of {in_full(billed)} in {inputs.month_words} added to the bill"
        steps = []
    else:
        factor = actual
        kwh = round(inputs.month_kwh * min(inputs.hours / inputs.month_hours, ONE), 3)
        basis = "what the low power factor adds to the energy of the hours that were seen, and no more"
        hours = f"{in_full(min(inputs.hours, inputs.month_hours))} h of {inputs.month_hours} h"
        steps = [f"{in_full(inputs.month_kwh)} kWh a month x {hours} = {in_full(kwh)} kWh"]
    inr = cost(kwh, factor)
    is_settled = bool(billed) and inputs.month_is_whole
    worst = max(min(actual, factor) - UNSEEN_DROP, actual / 2)
    unknown = (
        "The bill follows the whole month's power factor, which is not yet known. Better days can cancel this, and"
        f" the range allows for a month as low as {figure(worst)}."
    )
    low = ZERO
    if not is_settled:
        high = cost(inputs.most_kwh * (1 + inputs.uncertainty), worst)
        notes = [unknown]
    elif inputs.billed("kwh") is None:
        high = inr * (1 + inputs.uncertainty)
        notes = ["The bill gives no kWh, so a typical month's are used."]
    else:
        low = inr * (1 - inputs.uncertainty)
        high = inr
        notes = []
    return Saving(
        inr=inr,
        low=low,
        high=high,
        basis=basis,
        steps=[*steps, *_sum(tariff, kwh, factor, baseline, rate, inr)],
        terms={"kwh": kwh, "power_factor": factor, "target": baseline, "rate": rate},
        line=LINE,
        limits={LINE: inr},
        line_inr=inr if billed else None,
        at_least=not billed,
        notes=notes,
    )


def leading(inputs: Inputs) -> Saving:
    clause = inputs.tariff.power_factor
    if clause is None or clause.leading_too:
        return lagging(inputs)
    basis = "nothing, since the tariff has no penalty for a leading power factor"
    return Saving(inr=ZERO, low=ZERO, high=ZERO, basis=basis, steps=[], terms={}, line=LINE, limits={})


def _sum(tariff: Tariff, kwh: Decimal, factor: Decimal, target: Decimal, rate: Decimal, inr: Decimal) -> list[str]:
    if factor >= target:
        return [f"A power factor of {in_full(factor)} is no worse than the baseline of {in_full(target)}"]
    unit = "kVAh" if tariff.bills_kvah else "kWh"
    before, after = (in_full(round(tariff.charged_units(kwh, one), 3)) for one in (factor, target))
    return [
        f"Before: {_charged(tariff, kwh, factor)} is charged as {before} {unit}",
        f"After: {_charged(tariff, kwh, target)} is charged as {after} {unit}",
        f"({before} {unit} - {after} {unit}) x INR {in_full(rate)} a {unit} = {rupees(inr)}",
    ]


def _charged(tariff: Tariff, kwh: Decimal, factor: Decimal) -> str:
    text = f"{in_full(kwh)} kWh {'/' if tariff.bills_kvah else 'at'} a power factor of {in_full(factor)}"
    slabs = tariff.power_factor.points(factor) if tariff.power_factor else []
    parts = [
        f"{'plus' if rate >= 0 else 'less'} {in_full(points)} points x {in_full(abs(rate) * 100)}%"
        for points, rate in slabs
    ]
    return f"{text}, {', '.join(parts)}," if parts else text
