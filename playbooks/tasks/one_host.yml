---
- name: Refuse to touch several hosts by accident
  gpulease.core.fail_with:
    reason: bad_argument
    msg: >-
      This would change {{ ansible_play_hosts_all | length }} hosts. Name the ones that you mean with --limit, or with
      -e gpulease_hosts=PATTERN (which can be all).
  when: ansible_play_hosts_all | length > 1 and not gpulease_hosts | default('') and not ansible_limit | default('')
