---
# meta/argument_specs.yml describes these.
monitor_state: started
monitor_devices: all
monitor_interval: 1s
monitor_ttl: 24h
monitor_dest: ""
monitor_format: csv
monitor_max_size: 16MiB
monitor_lease: ""
monitor_state_dir: ""
monitor_source: monitor
monitor_runs: 1
monitor_output: gpu-usage
monitor_fetch: true
monitor_title: GPU usage
monitor_strict: true
monitor_expect_hosts: 0
monitor_join_timeout: 60s
