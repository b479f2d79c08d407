---
# A host that fails must stay in the play, for the report to name it. It fails at the end.
- name: Stop the recorder
  gpulease.core.gpu_monitor:
    state: stopped
    lease: "{{ monitor_lease or 'default' }}"
    state_dir: "{{ monitor_state_dir or omit }}"
  when: __monitor_state == 'stopped'
  register: __monitor_stopped
  failed_when: false
  ignore_errors: true
  ignore_unreachable: true

- name: Read the usage
  gpulease.core.gpu_usage_info:
    recorded_by: "{{ __monitor_source if __monitor_source in ['monitor', 'borrow'] else 'any' }}"
    path: "{{ '' if __monitor_source in ['monitor', 'borrow', 'any'] else __monitor_source }}"
    lease: "{{ __monitor_lease }}"
    last: "{{ monitor_runs or 1 }}"
    state_dir: "{{ monitor_state_dir or omit }}"
  when: __monitor_stopped is not unreachable
  register: __monitor_read
  failed_when: false
  ignore_errors: true
  ignore_unreachable: true

- name: Fetch the data
  ansible.builtin.fetch:
    src: "{{ __monitor_file }}"
    dest: "{{ __monitor_output }}/{{ __monitor_file | basename }}"
    flat: true
    validate_checksum: false  # a recorder that still runs adds to its file meanwhile
  loop: "{{ __monitor_runs | map(attribute='usage_path') | union(__monitor_runs | map(attribute='path')) }}"
  loop_control:
    loop_var: __monitor_file
  when: monitor_fetch == '' or monitor_fetch | bool
  register: __monitor_fetched
  ignore_errors: true
  ignore_unreachable: true
  vars:
    __monitor_runs: "{{ __monitor_read.runs | default([]) }}"

- name: Note the outcome
  ansible.builtin.set_fact:
    __monitor_nodes: "{{ {inventory_hostname: __monitor_node} }}"
    __monitor_usage:
      runs: "{{ __monitor_read.runs | default([]) }}"
      msg: "{{ __monitor_node.msg }}"
      reason: "{{ __monitor_node.reason }}"
      readings: "{{ __monitor_usage.readings | default(0) | int + 1 }}"
  vars:
    __monitor_calls: "{{ [__monitor_stopped, __monitor_read] }}"
    __monitor_copies: "{{ __monitor_fetched.results | default([]) }}"
    __monitor_problem: >-
      {{ ((__monitor_calls + __monitor_copies) | select('unreachable') | list
          + __monitor_calls | selectattr('msg', 'defined') | list + __monitor_copies | select('failed') | list)
         | first | default({}) }}
    __monitor_node:
      id: "{{ ray_node_id | default('') }}"
      msg: "{{ __monitor_problem.msg | default('') }}"
      reason: >-
        {{ 'unreachable' if __monitor_problem is unreachable
           else __monitor_problem.reason | default('task_failed' if __monitor_problem else '') }}

- name: Report
  ansible.builtin.import_tasks: write.yml

- name: Say where it is
  gpulease.core.show:
    of_play: true
    outcomes: "{{ __monitor_hosts | map('extract', hostvars, '__monitor_nodes') | list | combine }}"
    msg: |-
      {% set results = __monitor_results | dict2items -%}
      {{ __monitor_output }}/report.html {{ 'would cover' if ansible_check_mode else 'covers' }} {{
        results | selectattr('value.runs') | list | length }} of {{ results | length }} hosts.
      {%- for result in results if result.value.msg or not result.value.runs %}

      {{ result.key }}: {{
        (result.value.reason if __monitor_fails_itself | bool else result.value.msg | trim)
        or 'No recorded run was found.' }}
      {%- endfor %}
  when: query('gpulease.core.misspelt', 'monitor', refuse=false) == []  # always true: it only warns
  run_once: true  # noqa: run-once[task] (with the free strategy it only repeats)

# Ansible ends the play when a whole batch fails, and the recorders of the later batches would run on.
- name: Look ahead to the later batches
  ansible.builtin.set_fact:
    __monitor_put_off: "{{ __monitor_batch_failed and __monitor_more_batches | bool }}"
  vars:
    __monitor_batch_failed: "{{ ansible_play_batch | difference(__monitor_unread) | length == 0 }}"

- name: Require every host
  gpulease.core.fail_with:
    reason: "{{ __monitor_usage.reason or 'peer_failed' }}"
    msg: "{{ __monitor_usage.msg or 'Left out in an earlier batch: ' ~ __monitor_owed | join(', ') }}"
  when:
    - __monitor_strict | bool and not __monitor_put_off | bool
    - __monitor_usage.msg | length > 0 or (__monitor_last_host | bool and __monitor_owed | length > 0)
  vars:
    __monitor_last_host: "{{ inventory_hostname == ansible_play_batch | last and not __monitor_more_batches | bool }}"
    __monitor_owed: >-
      {{ ansible_play_hosts | map('extract', hostvars) | selectattr('__monitor_put_off', 'defined')
         | selectattr('__monitor_put_off') | map(attribute='inventory_hostname') | list }}
