---
- name: Wait for the job
  gpulease.core.fleet_step:
    step: wait
    registered_as: train_result
    distributed: "{{ train_distributed | bool }}"
    follow: "{{ train_wait | bool }}"
    disconnect_timeout: "{{ train_disconnect_timeout }}"
    lease: "{{ train_name }}"
    token: "{{ omit if _train_is_queued else borrow_token }}"
    state_dir: "{{ train_state_dir }}"
  register: train_result
  ignore_unreachable: true
