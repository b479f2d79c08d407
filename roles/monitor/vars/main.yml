---
__monitor_state: "{{ monitor_state or 'started' }}"
__monitor_source: "{{ monitor_source or 'monitor' }}"
__monitor_output: "{{ (monitor_output or 'gpu-usage') | expanduser | realpath }}"
# A recorder's lease is called `default` unless it is named; a borrow's is any unless it is named.
__monitor_lease: "{{ monitor_lease or ('default' if __monitor_source == 'monitor' else '') }}"

# These read __monitor_nodes: each host's name, with its Ray node id and its problem, if it has one.
__monitor_failed: "{{ __monitor_nodes | dict2items | selectattr('value.problem') | map(attribute='key') | list }}"
__monitor_covered: "{{ __monitor_nodes | reject('in', __monitor_failed) | list }}"
