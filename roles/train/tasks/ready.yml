---
- name: Run the setup
  ansible.builtin.include_tasks: "{{ _train_runtime }}"
  vars:
    _train_state: set_up
  when: _train_sets_up

- name: Check the job, and pull its image
  ansible.builtin.include_tasks: "{{ _train_runtime }}"
  vars:
    _train_state: prepared
  when: query('gpulease.core.misspelt', 'train', refuse=false) == []  # always true: it only warns
