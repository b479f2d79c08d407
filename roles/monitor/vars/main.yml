---
__monitor_state: "{{ monitor_state or 'started' }}"
__monitor_source: "{{ monitor_source or 'monitor' }}"
__monitor_strict: "{{ monitor_strict == '' or monitor_strict | bool }}"
__monitor_output: "{{ (monitor_output or 'gpu-usage') | expanduser | realpath }}"
# A recorder's lease is called `default` unless it is named; a borrow's is any unless it is named.
__monitor_lease: "{{ monitor_lease or ('default' if __monitor_source == 'monitor' else '') }}"
# Then a host's own failure says what is wrong, and the summary need not.
__monitor_fails_itself: >-
  {{ __monitor_strict | bool and not __monitor_follows | default(false)
     and ansible_play_batch | length == ansible_play_hosts | length }}

# These read __monitor_nodes: each host's name, with its Ray node id, and the reason and msg of its problem, if any.
__monitor_failed: "{{ __monitor_nodes | dict2items | selectattr('value.msg') | map(attribute='key') | list }}"
__monitor_covered: "{{ __monitor_nodes | reject('in', __monitor_failed) | list }}"

# These read the __monitor_usage of each host that has been read: its runs, its problem, and how often it was read.
__monitor_hosts: >-
  {{ ansible_play_hosts_all | map('extract', hostvars) | selectattr('__monitor_usage', 'defined')
     | map(attribute='inventory_hostname') | list }}
__monitor_results: "{{ dict(__monitor_hosts | zip(__monitor_hosts | map('extract', hostvars, '__monitor_usage'))) }}"
__monitor_readings: "{{ __monitor_results.values() | map(attribute='readings') | map('int') | sum }}"
__monitor_unread: "{{ __monitor_results | dict2items | selectattr('value.msg') | map(attribute='key') | list }}"
# Whether a host outside this batch has been read less often than this one, and so is still to come.
__monitor_more_batches: >-
  {{ ansible_play_hosts | difference(ansible_play_batch) | map('extract', hostvars)
     | map(attribute='__monitor_usage.readings', default=0) | map('int')
     | select('lt', __monitor_usage.readings | int) | list | length > 0 }}
