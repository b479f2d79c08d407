---
# Ansible has no `while` across hosts. Each level of this recursion takes more turns than the last, which keeps it
# shallow for weeks. With a fork for every host, the first turn is the only one.
- name: Go one level deeper
  ansible.builtin.set_fact:
    _train_level: "{{ _train_level | int + 1 }}"

- name: Take turns
  ansible.builtin.include_tasks: "{{ _train_tasks }}/turn.yml"
  loop: "{{ range((_train_level | int) ** 2) | list }}"
  loop_control:
    loop_var: _train_turn_number

- name: Take more turns
  ansible.builtin.include_tasks: "{{ _train_tasks }}/turns.yml"
  when: _train_go_on
