---
- name: Check the job
  ansible.builtin.include_tasks: "{{ _train_runtime }}"

- name: Check the hold
  ansible.builtin.include_tasks: "{{ _train_tasks }}/hold.yml"
  vars:
    _train_rehearsal: true
  when: _train_holds

- name: Require every host
  ansible.builtin.include_tasks: "{{ _train_tasks }}/everyone.yml"
  when: _train_together
