---
# meta/argument_specs.yml describes these. An empty text means not set. borrow_devices has no default on purpose:
# an empty value must be an error, not every device.
borrow_name: borrow
borrow_need: ""
borrow_pick: ""
borrow_wait_timeout: 0
borrow_pause: true
borrow_servers: []
borrow_protect: []
borrow_method: auto
borrow_exclusive: false
borrow_drain_timeout: ""
borrow_health_timeout: ""
borrow_clear: false
borrow_clear_scope: orphans
borrow_clear_targets: []
borrow_clear_grace: 60s
borrow_clear_remove_containers: false
borrow_record: true
borrow_idle_timeout: 1h
borrow_ttl: ""
borrow_state_dir: ""
borrow_keep_work: false
borrow_job: ""
