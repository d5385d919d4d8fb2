description: Tests the plant's watch rules against its readings, and queues a discovery for each hit.
intake:
  path: sweeps
  validator: recloser.ports.decision.sweeps:validate
  key: [body.shift_id, body.sweep_kind]
schedule: recloser.ports.decision.sweeps:next_shift
decision: vars.decision
summary: vars.summary

steps:
  - to: {port: playbook, body: {categories: "plant.watch_rules[].category || `[]`"}}
    into: playbook
  - route: plant_state
    into: state
  - process: recloser.ports.decision.sweeps:discover
  - set_body: vars.discoveries
  - split:
      expression: body
      aggregation: collect_all
      steps: [enqueue: decision]
  - set_body: {discoveries: body, rules_with_no_reading: vars.unread}
