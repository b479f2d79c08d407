---
- name: The process is {{ _train_state | replace('_', ' ') if _train_is_early else 'run' }}
  gpulease.core.gpu_process:
    state: "{{ _train_state }}"
    lease: "{{ train_name }}"
    state_dir: "{{ train_state_dir }}"
    devices: "{{ train_devices | default(omit) if _train_is_early else borrow_device_ids }}"
    job_id: "{{ '' if _train_is_early else borrow_job_id }}"
    command: "{{ train_command }}"
    chdir: "{{ train_chdir }}"
    work: "{{ _train_uses_work }}"
    upload: "{{ _train_upload_id }}"
    setup: "{{ train_setup if _train_state == 'set_up' or not train_result.work_ready | default(true) else '' }}"
    fetch: "{{ train_fetch }}"
    env: "{{ train_env }}"
    secret_env: "{{ train_secret_env }}"
    rendezvous: "{{ _train_rendezvous if train_distributed | bool else omit }}"
    max_time: "{{ train_max_time }}"
    grace: "{{ train_grace }}"
    on_disconnect: "{{ _train_on_disconnect }}"
    disconnect_timeout: "{{ train_disconnect_timeout }}"
    release_on_exit: true
    wait: "{{ 0 if _train_several_hosts and not _train_is_early else omit }}"
  register: train_result
  # A job's failure is raised after the restore.
  failed_when: _train_is_early and train_result is failed
