---
# A barrier: each host reports that it has come this far, and then looks at the others.
- name: Report in
  ansible.builtin.set_fact:
    _train_fine: true

- name: Give up without the others
  gpulease.core.fail_with:
    reason: peer_failed
    msg: "No job was started, because these hosts failed or are not in this batch: {{ _train_lost | join(', ') }}."
  when: _train_lost | length > 0

- name: Wait to report in again
  ansible.builtin.set_fact:
    _train_fine: false
