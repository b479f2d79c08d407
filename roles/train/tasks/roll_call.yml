---
# Two tasks, because Ansible ends the first on every host before it begins the second.
- name: Answer the roll call
  gpulease.core.fleet_step:
    step: answer
  register: _train_roll_call

- name: Count the answers
  gpulease.core.fleet_step:
    step: count
    registered_as: _train_roll_call
