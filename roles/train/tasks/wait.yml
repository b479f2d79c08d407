---
# With a fork for every host, the first turn is the only one. Else this file stands in for a `while`, since `until`
# would keep the fork.
- name: Take turns
  ansible.builtin.include_tasks: "{{ _train_tasks }}/turn.yml"
  loop: "{{ range(train_result.next_turns | default(1)) | list }}"
  loop_control:
    loop_var: _train_turn

- name: Take more turns
  ansible.builtin.include_tasks: "{{ _train_tasks }}/wait.yml"
  when: _train_goes_on | bool and train_wait | bool
