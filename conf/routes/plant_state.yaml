description: The plant's state through a cache; the last good copy if builder_read is down; or else null.
internal: true
steps:
  - do_try:
      steps:
        - cache:
            key: "'plant_state'"
            ttl_ms: "to_number(plant.state_ttl_ms || `1000`)"
            on_miss:
              - to: {port: builder_read, body: {lists: ["'assets'", "'roles'", "'readings'"]}}
              - process: recloser.ports.decision.freshness:check_state
      catch:
        - steps:
            - do_try:
                steps:
                  - cache_peek_stale:
                      key: "'plant_state'"
                      max_age_ms: "to_number(plant.staleness_hard_limit_ms || `86400000`)"
                catch: [steps: [set_body: null]]
