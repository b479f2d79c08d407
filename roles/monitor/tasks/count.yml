---
# Says how many of the hosts that __monitor_counted know of are being recorded.
- name: Say who is being recorded
  gpulease.core.show:
    of_play: true
    outcomes: "{{ __monitor_seen | items2dict }}"
    msg: |-
      {{ 'Would record' if ansible_check_mode else 'Recording' }} on {{ __monitor_good }} of {{ __monitor_all }} hosts.
      {%- for node in __monitor_seen if node.value.msg %}

      {{ node.key }} failed: {{ node.value.reason if __monitor_fails_itself | bool else node.value.msg | trim }}
      {%- endfor %}
      {%- if __monitor_seen | length < __monitor_all | int %}

      {{ __monitor_all | int - __monitor_seen | length }} never joined.
      {%- endif %}
  when: query('gpulease.core.misspelt', 'monitor', refuse=false) == []  # always true: it only warns
  run_once: true  # noqa: run-once[task] (with the free strategy it only repeats)
  vars:
    # Under `serial` or the free strategy, some have not come this far yet.
    __monitor_seen: >-
      {{ __monitor_counted | map('extract', hostvars) | selectattr('__monitor_nodes', 'defined')
         | map(attribute='__monitor_nodes') | list | combine | dict2items }}
    __monitor_good: "{{ __monitor_seen | rejectattr('value.msg') | list | length }}"
    __monitor_all: "{{ [__monitor_seen | length, __monitor_expected | default(0) | int] | max }}"
