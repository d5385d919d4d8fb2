"""Prices against the billing month, on tariffs as bills state them. The plant is otherwise the template's."""

import pytest
import yaml

from recloser import non_retryable
from tests.decision.plant import blocks, card, closure, ending, finding, idle, inr, listed, low_pf, redone, seen, tariff

CONTRACT = tariff(contract_demand_kva=1600, minimum_billed_share=0.9)  # at least 1,440 kVA is billed
KVAH = tariff(energy_per_kwh=None, energy_per_kvah=7, power_factor=None)
SLABS = {
    "threshold": 0.9,
    "penalty_per_point": 0.01,
    "slabs": [{"below": 0.75, "penalty_per_point": 0.03}, {"below": 0.85, "penalty_per_point": 0.02}],
    "rebates": [{"above": 0.95, "rebate_per_point": 0.005}, {"above": 0.97, "rebate_per_point": 0.01}],
}


def march(**figures):
    return {"billing": [{"month": "2026-03", "kwh": 200_000} | figures], "as_of": None}


def span(case):
    return card(case)["impact"]["confidence_interval"]


def test_one_bad_day_in_a_good_month_costs_nothing(decide):
    assert decide(low_pf("03-21", 0.85), state=march(power_factor=0.918)).reason == "no_saving"


@pytest.mark.parametrize("figures", [{"power_factor": 0.88}, {"kvah": 200_000 / 0.88}])
def test_with_the_months_figures_the_amount_is_the_months_penalty(decide, figures):
    case = decide(low_pf("03-21", 0.7), state=march(**figures))
    assert inr(case) == span(case)[1] == 0.02 * 200_000 * 7.5 == redone(card(case))


def test_without_them_it_is_the_days_share_and_the_range_holds_a_better_or_worse_month(decide):
    case = decide(low_pf("03-21", 0.85), state={"billing": [{"month": "2026-02", "power_factor": 0.5}]})
    assert inr(case) == round(0.05 * 300_000 * 7.5 / 31, 2)
    assert span(case) == [0, 0.10 * 300_000 * 1.2 * 7.5]


def test_a_finding_is_priced_on_its_month_in_the_plants_time_zone(decide):
    body = finding("f", "pf_slab_breach", "power_factor", 0.9, 0.8, "2026-02-28T19:00:00Z/PT1H")
    assert inr(decide(body, state=march(power_factor=0.88))) == 30_000


def test_a_month_to_date_leaves_the_range_open_and_a_later_peak_counts(rehearse):
    state = march(kwh=2000, power_factor=0.88, peak_kva=1400) | {"as_of": "2026-03-05T00:00:00+05:30"}
    plant = rehearse(state=state, staleness_hard_limit_ms=10**12)
    low = plant.run("decision", low_pf("03-02", 0.87)).case
    assert inr(low) == 300 and span(low)[0] == 0 and span(low)[1] > 0.02 * 300_000 * 7.5
    assert [inr(plant.run("decision", seen(day)).case) for day in ("03-03", "03-09")] == [80 * 350, 220 * 350]


def test_a_months_peak_is_claimed_once_by_all_the_conditions_that_saw_it(rehearse):
    plant = rehearse(state=march(peak_kva=1560), tariff=CONTRACT)
    for day, peak in enumerate([1500, 1560, 1450, 1700, 1530], 1):
        for category in ("md_overlap", "md_exceedance_risk"):
            plant.run("decision", seen(f"03-0{day}", peak, category))
    second, first = listed(plant)
    assert (first["inr_monthly"], second["inr_monthly"]) == ((1560 - 1440) * 350, 0)


def test_a_card_that_claims_more_than_a_new_months_line_is_superseded_however_small_the_move(rehearse):
    bills = [{"month": f"2026-0{month}", "peak_kva": peak} for month, peak in ((3, 1560), (4, 1550), (5, 1430))]
    plant = rehearse(state={"billing": bills}, tariff=CONTRACT)
    cases = [
        plant.run("decision", seen(day, peak)).case for day, peak in (("03-02", 1560), ("04-02", 1550), ("05-02", 1430))
    ]
    assert [(ending(case), inr(case)) for case in cases] == [("emit", 42_000), ("supersede", 38_500), ("supersede", 0)]


def test_an_estimate_never_replaces_a_card_that_was_priced_on_the_bill(rehearse):
    plant = rehearse(state=march(power_factor=0.899), staleness_hard_limit_ms=1000)
    assert inr(plant.run("decision", low_pf("03-02", 0.88)).case) == 1500
    plant.ports["builder_read"] = non_retryable("gone")
    plant.advance(5000)
    case = plant.run("decision", low_pf("03-03", 0.6)).case
    assert (case.reason, case.degraded) == ("same_condition", ["state_unknown"])


def test_machines_that_are_priced_on_their_whole_system_claim_it_once(rehearse):
    plant = rehearse()
    drifts = (
        seen("03-01", 21, "compressor_sp_drift", "specific_power", 18, name=name, assets=[name]) for name in "abc"
    )
    cards = [card(plant.run("decision", body).case) for body in drifts]
    assert [made["impact"]["inr_monthly"] for made in cards] == [38_571.43, 0, 0]
    assert [made["impact"]["kwh_monthly"] for made in cards] == [5142.9, 0, 0]
    assert "other live cards claim INR 38,571.43" in cards[1]["why"]


def test_the_card_shows_its_sum_and_asks_for_no_cut_below_the_billing_floor(decide):
    made = card(decide(seen("03-02", 1500.125, "md_exceedance_risk"), tariff=CONTRACT))
    assert "(1,500.125 kVA - 1,440 kVA) x INR 350 a kVA = INR 21,043.75" in made["why"]
    assert made["impact"]["inr_monthly"] == 21_043.75
    assert "just under 1,440 kVA" in made["what"] and "at or below 1,440 kVA" in made["what"]
    assert "1,320" not in made["what"]


@pytest.mark.parametrize(
    ("metric", "words"),
    [("current_a", "current was 520 A"), ("loading_pct", "loading was 520%"), ("feeder_kva", "feeder was 520 kVA")],
)
def test_values_have_units(decide, metric, words):
    assert words in card(decide(finding("f", "trip_cascade_risk", metric, 400, 520)))["why"]


@pytest.mark.parametrize(
    ("zones", "rate"),
    [
        (tariff()["time_of_day"], 6.75),
        ([{"name": "night", "start": "22:00", "end": "06:00", "adder_per_kwh": -1.5}], 6),
        ([{"name": "late", "start": "20:00", "end": "00:00", "adder_per_kwh": 1.00}], 7.75),
    ],
)
def test_idle_load_at_night_is_priced_at_the_nights_rate(decide, zones, rate):
    body = finding("f", "idle_load", "power_kw", 10, 60, "2026-03-09T22:00:00+05:30/PT8H")
    case = decide(body, tariff=tariff(time_of_day=zones))
    assert inr(case) == 400 * rate == redone(card(case))


def test_a_rupee_adder_prices_a_move_in_rupees(decide):
    zones = [{"name": "peak", "start": "18:00", "end": "22:00", "adder_per_kwh": 1.00}]
    body = finding("f", "tod_exposure", "energy_kwh", 1200, 2100, "2026-03-09T18:00:00+05:30/PT4H")
    assert inr(decide(body, tariff=tariff(time_of_day=zones))) == 900


def test_under_kvah_billing_a_low_power_factor_costs_its_extra_units(rehearse):
    plant = rehearse(tariff=KVAH, state=march(kvah=250_000, power_factor=0.81))
    case = plant.run("decision", low_pf("03-02", 0.7, baseline=1)).case
    assert inr(case) == 50_000 * 7 == redone(card(case))
    assert inr(plant.run("decision", idle("03-08", 1000)).case) == 600 * 7


def test_under_kvah_billing_an_unbilled_day_is_priced_too(decide):
    assert inr(decide(low_pf("04-02", 0.8, baseline=1), tariff=KVAH)) == 2500 * 7


@pytest.mark.parametrize(
    ("factor", "baseline", "from_threshold", "percent"),
    [
        (0.87, 0.9, False, 3),
        (0.80, 0.9, False, 5 + 5 * 2),
        (0.70, 0.9, False, 5 + 10 * 2 + 5 * 3),
        (0.85, 0.9, True, 5),
        (0.80, 0.9, True, 10 * 2),
        (0.70, 0.9, True, 20 * 3),
        (0.92, 0.99, False, 2 * 0.5 + 2),
        (0.89, 0.96, False, 1 + 0.5),
    ],
)
def test_power_factor_slabs_and_rebates(decide, factor, baseline, from_threshold, percent):
    settings = tariff(power_factor=SLABS | {"slabs_from_threshold": from_threshold})
    case = decide(low_pf("03-02", 0.6, baseline=baseline), tariff=settings, state=march(power_factor=factor))
    assert inr(case) == 15_000 * percent == redone(card(case))


def test_duty_is_added_and_shown(rehearse):
    plant = rehearse(tariff=tariff(duty=0.05, duty_per_kwh=0.4))
    peak = card(plant.run("decision", seen("03-02")).case)
    assert peak["impact"]["inr_monthly"] == 80_850 and "INR 77,000 + 5% duty = INR 80,850" in peak["why"]
    assert inr(plant.run("decision", idle("03-08", 1000)).case) == 600 * (7.5 * 1.05 + 0.4)


@pytest.mark.parametrize(
    ("bills", "fault"),
    [
        ([{"month": "03/04/2026"}], "expected a month"),
        ([{"month": "2026-03"}, {"month": "Mar 2026"}], "listed twice"),
        ([{"month": "2026-03", "power_factor": 92}], "write 92% as 0.92"),
        ([{"month": "2026-03", "kwh": 10, "kvah": 9}], "swapped"),
    ],
)
def test_a_mistaken_bill_is_never_used_and_its_fault_is_on_the_case(rehearse, bills, fault):
    plant = rehearse(state={"billing": bills})
    case = plant.run("decision", finding()).case
    assert "state_unknown" in case.degraded
    assert fault in str(plant.ask("journal", case_id=case.case_id))


def test_the_documented_tariff_prices_a_month_as_worked_by_hand(decide):
    settings = yaml.safe_load(blocks("pricing", "yaml")[0])
    case = decide(low_pf("03-02", 0.7, baseline=1), state=march(kvah=250_000), **settings)
    units = 250_000 * (1 + 5 * 0.005 + 10 * 0.01) - 200_000 * (1 - 5 * 0.005)
    assert inr(case) == pytest.approx(units * 7.9 * 1.075, abs=0.01)


def test_a_bill_with_no_kwh_is_priced_on_its_own_kvah_and_not_on_a_typical_month(decide):
    state = march(kwh=None, kvah=100_000, power_factor=0.81)
    assert inr(decide(low_pf("03-21", 0.8), state=state, tariff=KVAH)) == (100_000 - 81_000 / 0.9) * 7
    assert (
        inr(decide(idle("03-21", 9400), state=march(kwh=None, kvah=20_000), tariff=KVAH | {"time_of_day": []})) == 7000
    )


def test_a_bill_with_only_a_power_factor_leaves_the_range_open(decide):
    case = decide(low_pf("03-21", 0.8), state=march(kwh=None, power_factor=0.88))
    assert (inr(case), span(case)) == (45_000, [0, 54_000])


METERED = {"assets": [{"id": "a", "monthly_kwh": 10_000}, {"id": "b", "monthly_kwh": 5000}]}


def drift(*assets):
    return seen("03-02", 10, "compressor_sp_drift", "specific_power", 4, assets=assets, name="-".join(assets))


def test_the_cards_about_a_machine_claim_no_more_than_its_energy_costs(rehearse):
    plant = rehearse(state=METERED)
    leak = seen("03-03", 65, "air_leak_survey", "leak_pct", 5, assets=["a"])
    cases = [plant.run("decision", one).case for one in (drift("a"), leak, idle("03-04", 900, assets=["a"]))]
    assert list(map(inr, cases)) == [6000 * 7.5, 4000 * 7.5, 0]


def test_one_fault_of_a_machine_is_claimed_once_whatever_machines_it_is_listed_with(rehearse):
    plant = rehearse(state=METERED)
    assert [inr(plant.run("decision", drift(*assets)).case) for assets in ("ab", "a", "b")] == [9000 * 7.5, 0, 0]
    for name in ("a-b", "a"):
        plant.run("closure", closure(name, name))
    assert inr(plant.run("decision", drift("a") | {"finding_id": "again"}).case) == 6000 * 7.5
