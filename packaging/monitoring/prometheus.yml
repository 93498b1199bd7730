# Scrapes the daemons of this host at their default addresses. The rules expect jobs named falcon*.
global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: falcon
    static_configs:
      - targets:
          - 127.0.0.1:31262 # falcon node --metrics
          - 127.0.0.1:31263 # falcon responder --metrics
          - 127.0.0.1:31264 # falcon manager --metrics
          - 127.0.0.1:31265 # falcon monitor
