# A made-up textile mill with no state file, and no time-of-day rates in its tariff.
time_zone: Asia/Kolkata
monthly_kwh: 210000
emission_factor_kg_per_kwh: 0.71
tariff:
  name: sample
  energy_per_kwh: 7.10
  demand_per_kva_month: 300
  power_factor: {threshold: 0.90, penalty_per_point: 0.01}
load_shares: {compressed_air: 0.18, cooling: 0.15}
