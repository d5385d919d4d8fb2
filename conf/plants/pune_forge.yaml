# A made-up forging plant. `recloser init` writes a plant file with every key explained.
org_id: sample_works
time_zone: Asia/Kolkata
monthly_kwh: 520000
emission_factor_kg_per_kwh: 0.71
tariff:
  name: sample
  energy_per_kwh: 8.20
  demand_per_kva_month: 400
  contract_demand_kva: 1500
  minimum_billed_share: 0.75
  excess_demand_multiplier: 1.5
  power_factor: {threshold: 0.90, penalty_per_point: 0.01}
  time_of_day:
    - {name: peak, start: "18:00", end: "22:00", adjustment: 0.20}
    - {name: night, start: "22:00", end: "06:00", adjustment: -0.15}
roles: [shift_supervisor, electrical_supervisor, maintenance_lead, utilities_engineer, production_planner, energy_manager]
shifts: {A: "06:00", B: "14:00", C: "22:00"}
watch_rules:
  - {id: press_idle, category: idle_load, asset: press_line, metric: idle_power_kw, above: 12}
  - {id: low_pf, category: pf_slab_breach, asset: incomer, metric: power_factor, below: 0.90}
