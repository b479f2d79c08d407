---
# A host that fails must stay in the play, for the report to name it. main.yml fails it afterwards.
- name: Stop the recorder
  gpulease.core.gpu_monitor:
    state: stopped
    lease: "{{ monitor_lease or 'default' }}"
    state_dir: "{{ monitor_state_dir or omit }}"
  when: __monitor_state == 'stopped'
  register: __monitor_stopped
  ignore_errors: true
  ignore_unreachable: true

- name: Read the usage
  gpulease.core.gpu_usage_info:
    recorded_by: "{{ __monitor_source if __monitor_source in ['monitor', 'borrow'] else 'any' }}"
    path: "{{ '' if __monitor_source in ['monitor', 'borrow'] else __monitor_source }}"
    lease: "{{ __monitor_lease }}"
    last: "{{ monitor_runs or 1 }}"
    state_dir: "{{ monitor_state_dir or omit }}"
  when: __monitor_stopped is not unreachable
  register: __monitor_read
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
    __monitor_nodes: "{{ {inventory_hostname: {'id': ray_node_id | default(''), 'problem': __monitor_problem}} }}"
    __monitor_usage:
      runs: "{{ __monitor_read.runs | default([]) }}"
      msg: "{{ __monitor_problem }}"
  vars:
    __monitor_steps: "{{ [__monitor_stopped, __monitor_read] + __monitor_fetched.results | default([]) }}"
    __monitor_problem: >-
      {{ (__monitor_steps | select('unreachable') | list + __monitor_steps | select('failed') | list)
         | map(attribute='msg') | first | default('') }}

- name: Report
  delegate_to: localhost
  become: false
  run_once: true  # noqa: run-once[task] (it needs the linear strategy, so that every host has been read)
  vars:
    __monitor_hosts: >-
      {{ ansible_play_hosts_all | map('extract', hostvars) | selectattr('__monitor_usage', 'defined')
         | map(attribute='inventory_hostname') | list }}
    __monitor_results: >-
      {{ dict(__monitor_hosts | zip(__monitor_hosts | map('extract', hostvars, '__monitor_usage'))) }}
  block:
    - name: Make the report's folder
      ansible.builtin.file:
        path: "{{ __monitor_output }}"
        state: directory
        mode: u+rwx

    - name: Write the report
      ansible.builtin.copy:
        content: "{{ __monitor_results | gpulease.core.usage_report(monitor_title or 'GPU usage') }}"
        dest: "{{ __monitor_output }}/report.html"
        mode: "0644"
      diff: false

    - name: Say where it is
      ansible.builtin.debug:
        msg: |-
          {% set results = __monitor_results | dict2items -%}
          {{ __monitor_output }}/report.html {{ 'would cover' if ansible_check_mode else 'covers' }} {{
            results | selectattr('value.runs') | list | length }} of {{ results | length }} hosts.
          {%- for result in results if result.value.msg or not result.value.runs %}

          {{ result.key }}: {{ result.value.msg | trim or 'No recorded run was found.' }}
          {%- endfor %}
