---
- name: Wait for the job
  gpulease.core.gpu_process:
    job_id: "{{ train_result.job_id }}"
    log_cursor: "{{ train_result.log_cursor | default('') }}"
    disconnect_timeout: "{{ train_disconnect_timeout }}"
    wait: turn
    together: "{{ _train_together }}"
  register: _train_turn
  failed_when: false
  ignore_unreachable: true
  when: _train_go_on

- name: Note how the job stands
  ansible.builtin.set_fact:
    train_result: "{{ _train_turn | combine({'reason': 'unreachable'} if _train_turn is unreachable else {}) }}"
    _train_fine: "{{ _train_turn.msg is not defined }}"
  when: _train_turn is not skipped
