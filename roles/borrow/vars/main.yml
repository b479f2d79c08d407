---
# For the caller's tasks.
borrow_token: "{{ _borrow_lease.token }}"
borrow_device_ids: "{{ _borrow_lease.devices }}"
borrow_job_id: "{{ _borrow_lease.job_id or '' }}"

_borrow_file: "{{ [playbook_dir, borrow_tasks | expanduser] | ansible.builtin.path_join }}"
_borrow_failure_details: [diagnostics, host_fault, exit_code, log_path, log_tail]
