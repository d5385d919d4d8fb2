# The token comes from: recloser tokens create --plant '*' --scope read --name prometheus
global:
  scrape_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: recloser
    authorization:
      credentials_file: recloser.token
    static_configs:
      - targets: ["127.0.0.1:8420"]
