---
- name: Note how the start went
  ansible.builtin.set_fact:
    _train_fine: "{{ train_result.msg is not defined }}"
    _train_level: 0

- name: Wait in turns
  ansible.builtin.include_tasks: "{{ _train_tasks }}/turns.yml"
  when: train_wait | bool and _train_go_on

- name: Stop with the others
  when: train_result.running | default(false) and _train_lost | length > 0
  block:
    - name: Stop the job
      gpulease.core.gpu_process:
        state: absent
        job_id: "{{ train_result.job_id }}"
      register: _train_stop

    - name: Note why it was stopped
      ansible.builtin.set_fact:
        train_result: "{{ _train_stop | combine({'reason': 'peer_failed', 'msg': _train_why}) }}"
      vars:
        _train_why: >-
          The job was stopped, because these hosts failed or became unreachable: {{ _train_lost | join(', ') }}.
