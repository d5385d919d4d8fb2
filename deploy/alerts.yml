groups:
  - name: recloser
    rules:
      - alert: RecloserDown
        expr: up{job="recloser"} == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Run: recloser status"
      - alert: RecloserProcessDown
        expr: recloser_process_up == 0 or increase(recloser_process_restarts_total[10m]) > 3
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.process }} is down, or keeps dying. Run: recloser status"
      - alert: RecloserStoreDown
        expr: max by (instance) (recloser_store_down) == 1
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot write its store. Is the disk full?"
      - alert: RecloserCasesParked
        expr: recloser_cases_parked > 0
        labels: {severity: page}
        annotations:
          summary: "{{ $value }} case(s) of {{ $labels.plant }} wait for an operator. Run: recloser status"
      - alert: RecloserBreakerOpen
        expr: count by (instance, port) (recloser_breaker_state > 0)
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Port {{ $labels.port }} is down for {{ $value }} plant(s). Run: recloser status"
      - alert: RecloserBacklog
        expr: recloser_queue_age_seconds > 300 and recloser_plant_paused == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The next case of {{ $labels.plant }} is {{ $value | humanizeDuration }} old."
      - alert: RecloserCasesFailed
        expr: recloser_alerts_active{kind=~"case_failed|outage"} > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Cases of {{ $labels.plant }} have failed or met an outage. Run: recloser status"
