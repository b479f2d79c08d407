---
# Whole paths: inside the borrow role, a bare name would also match a file beside the user's playbook.
_train_tasks: "{{ role_path | dirname }}/train/tasks"
_train_runtime: "{{ _train_tasks }}/{{ 'container' if train_image else 'process' }}.yml"
_train_together: "{{ train_distributed | bool }}"
_train_first: "{{ ansible_play_hosts_all[0] }}"
_train_rendezvous:
  master_addr: >-
    {{ hostvars[_train_first].train_address | default('')
       or hostvars[_train_first].ansible_host | default(_train_first) }}
  master_port: "{{ train_master_port }}"
  nnodes: "{{ ansible_play_hosts_all | length }}"
  node_rank: "{{ ansible_play_hosts_all.index(inventory_hostname) }}"
# A controller that does not wait leaves on purpose.
_train_on_disconnect: >-
  {{ (train_on_disconnect or ('stop' if _train_together else 'continue')) if train_wait | bool else 'continue' }}

# A task that waits keeps its fork and holds up the play. So on several hosts, every job is started first.
_train_start_first: "{{ _train_together or ansible_play_batch | length > 1 }}"
_train_holds: "{{ train_hold_after not in ['', none] }}"
# One host and no hold: the files of tasks that would all be skipped are left out, since even that takes time.
_train_plain: "{{ not _train_holds and not _train_start_first }}"

# The hosts of a distributed run that have dropped out. One that is in a `rescue` is still in the play.
_train_lost: >-
  {{ ansible_play_hosts_all | difference(
       ansible_play_hosts | map('extract', hostvars) | selectattr('_train_fine', 'defined') | selectattr('_train_fine')
       | map(attribute='inventory_hostname') | list
     ) | sort if _train_together else [] }}
# A job that succeeded before its first turn still takes that turn, which prints its lines.
_train_unread: "{{ train_result.log_cursor is not defined and train_result.msg is not defined }}"
_train_go_on: "{{ (train_result.running | default(false) or _train_unread) and not _train_lost }}"
_train_failure_details: [exit_code, log_path, log_tail]
