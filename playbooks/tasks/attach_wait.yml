---
# With a fork for every host, the first turn is the only one. Else this file stands in for a `while`, since `until`
# would keep the fork.
- name: Take turns
  ansible.builtin.include_tasks: attach_turn.yml
  loop: "{{ range(_attach_job.next_turns | default(1)) | list }}"
  loop_control:
    loop_var: _attach_turn

- name: Take more turns
  ansible.builtin.include_tasks: attach_wait.yml
  when: _attach_job.outcome in ['running', 'waiting']
