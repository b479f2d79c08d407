---
# Whole paths: inside the borrow role, a bare name would also match a file beside the user's playbook.
_train_tasks: "{{ role_path | dirname }}/train/tasks"
_train_runtime: "{{ _train_tasks }}/{{ 'container' if train_image else 'process' }}.yml"
# Before the job itself: its setup, or its check.
_train_is_early: "{{ _train_state in ['set_up', 'prepared'] }}"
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
  {{ (train_on_disconnect or _train_usual_on_disconnect) if train_wait | bool else 'continue' }}
_train_usual_on_disconnect: "{{ 'stop' if train_distributed | bool else 'continue' }}"

# A task that waits keeps its fork and holds up the play. So on several hosts, every job is started first.
# This list, unlike the batch, keeps the hosts that drop out, so the answer cannot change during a run.
_train_several_hosts: "{{ ansible_play_hosts_all | length > 1 }}"

_train_uploads: "{{ train_upload not in ['', none] }}"
_train_sets_up: "{{ train_setup not in ['', none, []] }}"
_train_fetches: "{{ train_fetch not in ['', none, []] }}"
_train_uses_work: "{{ train_work | bool or _train_uploads or _train_sets_up or _train_fetches }}"
_train_upload_id: "{{ _train_uploaded.upload if _train_uploads else '' }}"
_train_is_late: >-
  {{ _train_uses_work and not ansible_check_mode and not borrow_job_id
     and (not train_result.work_ready or (_train_uploads and _borrow_lease.upload | default('') != _train_upload_id)) }}

_train_is_queued: >-
  {{ train_queue | bool or train_resumable | bool
     or [train_at, train_window, train_notify] | reject('in', ['', none, []]) | list != [] }}

_train_holds_after: "{{ train_hold_after not in ['', none] }}"
_train_lends: "{{ train_hold_lend not in ['', none] }}"
_train_holds: "{{ _train_holds_after or _train_lends }}"
_train_need: "{{ (train_hold_size if _train_lends else '') or train_need }}"
_train_hold_size: "{{ train_hold_size or (train_need if _train_holds_after else '') }}"

# A task that broke off before it could tell how the job stands has failed.
_train_outcome: "{{ train_result.outcome | default('failed') }}"
_train_goes_on: "{{ _train_outcome in ['running', 'waiting'] }}"
_train_has_ended: "{{ train_result.outcome is defined and not (train_result.running or _train_outcome == 'waiting') }}"
_train_failure_details: [exit_code, log_path, log_tail]
