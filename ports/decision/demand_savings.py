"""Savings on the demand charge. A month has one peak, so they do not add up."""

from decimal import Decimal

from .savings import Inputs, Missing, Saving
from .tariff import ZERO, Tariff
from .wording import figure, in_full, rupees

LINE = "demand"
CONTRACT_HEADROOM = Decimal("1.1")
LEAST_LOAD_FACTOR = Decimal("0.02")
"""A peak that the plant's consumption would fill less of than this is a metering or set-up mistake."""


def lower_peak(inputs: Inputs) -> Saving:
    _check_peaks(inputs, inputs.baseline, inputs.actual)
    tariff = inputs.tariff
    rate = inputs.demand_rate
    month_peak = inputs.billed("peak_kva")
    if month_peak is not None and inputs.is_after_the_bill:
        month_peak = max(month_peak, inputs.actual)
    peak = inputs.actual if month_peak is None else min(inputs.actual, month_peak)
    after = min(peak, max(_lowest_reachable(inputs, peak), tariff.floor_kva))

    def down_to_baseline(start: Decimal) -> Decimal:
        return max(tariff.billed_kva(start) - tariff.billed_kva(inputs.baseline), ZERO) * rate

    kva = tariff.billed_kva(peak) - tariff.billed_kva(after)
    if month_peak is not None and inputs.month_is_whole:
        highest = month_peak
        note = f"The bill's peak was {in_full(month_peak)} kVA."
    else:
        highest = max(inputs.actual, month_peak or ZERO) * (1 + inputs.uncertainty)
        note = f"The month's peak is not yet known, and the range allows for one of up to {figure(highest)} kVA."
    is_the_peak = inputs.month_is_whole and month_peak is not None and round(month_peak) <= round(inputs.actual)
    is_limited = after > max(inputs.baseline, tariff.floor_kva)
    high = down_to_baseline(highest)
    if is_limited:
        high = min(high, kva * rate * (1 + inputs.uncertainty))
    notes = [note]
    if inputs.movable_kw is None:
        notes.append("No movable load is on record, so it assumes that the whole excess can be moved.")
    return Saving(
        inr=kva * rate,
        low=kva * rate * (1 - inputs.uncertainty) if is_the_peak else ZERO,
        high=high,
        basis=f"the fall in the demand charge for {inputs.month_words}, if no other peak passes {in_full(after)} kVA",
        steps=[
            _billed("Before", peak, tariff),
            _billed("After", after, tariff),
            f"({in_full(tariff.billed_kva(peak))} kVA - {in_full(tariff.billed_kva(after))} kVA)"
            f" x INR {in_full(rate)} a kVA = {rupees(kva * rate)}",
        ],
        terms={"billed_kva": kva, "rate": rate},
        line=LINE,
        limits={LINE: down_to_baseline(peak)},
        line_inr=None if month_peak is None else down_to_baseline(month_peak),
        at_least=True,
        target=tariff.floor_kva if inputs.baseline < tariff.floor_kva else None,
        notes=notes,
    )


def lower_contract(inputs: Inputs) -> Saving:
    peak, stated = sorted((inputs.baseline, inputs.actual))
    _check_peaks(inputs, peak, stated)
    peak = max(peak, inputs.billed("peak_kva") or ZERO)
    contract = inputs.tariff.contract_demand_kva or stated
    floor = inputs.tariff.minimum_billed_share
    proposed = peak * CONTRACT_HEADROOM
    before = max(peak, contract * floor)
    after = min(before, max(peak, proposed * floor))
    inr = (before - after) * inputs.demand_rate
    is_billed = inputs.month_is_whole and inputs.billed("peak_kva") is not None
    rule = f"the greater of the {in_full(peak)} kVA peak and {in_full(floor * 100)}% of"
    return Saving(
        inr=inr,
        low=inr * (1 - inputs.uncertainty) if is_billed else ZERO,
        high=inr,
        basis=f"the lower minimum charge of a {figure(proposed)} kVA contract in place of {figure(contract)} kVA",
        steps=[
            f"Before: {rule} {in_full(contract)} kVA is {in_full(before)} kVA",
            f"After: {rule} {in_full(min(proposed, contract))} kVA is {in_full(after)} kVA",
            f"({in_full(before)} kVA - {in_full(after)} kVA) x INR {in_full(inputs.demand_rate)} a kVA = {rupees(inr)}",
        ],
        terms={"billed_kva": before - after, "rate": inputs.demand_rate},
        line=LINE,
        limits={LINE: inr},
        line_inr=inr if is_billed else None,
    )


def _lowest_reachable(inputs: Inputs, peak: Decimal) -> Decimal:
    """The load on record bounds the cut even when the simulator is down. A kW takes at least a kVA with it."""
    cut = round((inputs.actual - inputs.baseline) * inputs.achievable, 6)
    if inputs.movable_kw is not None:
        cut = min(cut, inputs.movable_kw)
    return max(inputs.baseline, peak - cut)


def _billed(when: str, peak: Decimal, tariff: Tariff) -> str:
    text = f"{when}: a peak of {in_full(peak)} kVA is billed as {in_full(tariff.billed_kva(peak))} kVA"
    if peak <= tariff.floor_kva:
        return f"{text}, the least that the contract bills"
    if tariff.excess_kva(peak) and tariff.excess_demand_multiplier > 1:
        excess = in_full(tariff.excess_kva(peak))
        return f"{text}, as the {excess} kVA over the contract counts {in_full(tariff.excess_demand_multiplier)} times"
    return text


def _check_peaks(inputs: Inputs, *peaks: Decimal) -> None:
    if min(peaks) <= 0:
        raise Missing("evidence values above zero")
    if inputs.plant.monthly_kwh and max(peaks) * inputs.month_hours * LEAST_LOAD_FACTOR > inputs.most_kwh:
        raise Missing(f"monthly_kwh that fits a demand of {figure(max(peaks))} kVA")
