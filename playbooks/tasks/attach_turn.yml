---
- name: Wait for the job
  gpulease.core.fleet_step:
    step: wait
    registered_as: _attach_job
    lease: "{{ _attach_job.lease }}"
    state_dir: "{{ attach_state_dir | default(omit) }}"
  register: _attach_job
