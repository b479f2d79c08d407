---
# fleet.yml runs this inside a borrow, so the process gets the lease and its devices.
- name: Show what a job will see
  gpulease.core.gpu_process:
    command: [sh, -c, 'echo "$(uname -n) is ready"; env | grep VISIBLE_DEVICES || true']
    max_time: 1m
