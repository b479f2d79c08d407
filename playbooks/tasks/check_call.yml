---
# _gpulease_playbook names the playbook, which is also how its variables begin.
- name: Refuse a misspelt variable, or several hosts by accident
  gpulease.core.fail_with:
    reason: bad_argument
    msg: "{{ _gpulease_misspelt | join(' ') or _gpulease_too_many }}"
  when: _gpulease_misspelt | length > 0 or (_gpulease_playbook != 'restore' and _gpulease_unchosen)
  vars:
    _gpulease_misspelt: "{{ query('gpulease.core.misspelt', _gpulease_playbook) }}"
    _gpulease_unchosen: >-
      {{ ansible_play_hosts_all | length > 1 and not gpulease_hosts | default('') and not ansible_limit | default('') }}
    _gpulease_too_many: >-
      This would change {{ ansible_play_hosts_all | length }} hosts. Name the ones that you mean with --limit, or with
      -e gpulease_hosts=PATTERN (which can be all).
