---
# The host makes the calls of the borrow role and of job.yml, when the run's turn comes.
- name: Submit the run
  gpulease.core.gpu_queue:
    state: "{{ 'submitted' if train_wait | bool else 'started' }}"
    lease: "{{ train_name }}"
    state_dir: "{{ train_state_dir }}"
    devices: "{{ train_devices | default(omit) }}"
    queue: "{{ train_queue }}"
    at: "{{ train_at }}"
    window: "{{ train_window }}"
    resumable: "{{ train_resumable }}"
    notify: "{{ train_notify }}"
    secret_env: "{{ train_secret_env }}"
    servers: "{{ train_servers or omit }}"
    acquire:
      pick: >-
        {{ {'count': train_pick, 'free': _train_need, 'pause': train_pause | bool}
           if train_pick not in ['', none] else omit }}
      need: "{{ _train_need if _train_need not in ['', none] else 'unknown' }}"
      wait_timeout: "{{ train_wait_timeout }}"
      idle_timeout: "{{ train_idle_timeout }}"
      ttl: "{{ train_ttl }}"
      record: "{{ train_record | bool }}"
    clear:
      enabled: "{{ train_clear | bool }}"
      need: "{{ _train_need }}"
      scope: "{{ train_clear_scope }}"
      targets: "{{ train_clear_targets }}"
      grace: "{{ train_clear_grace }}"
      remove_containers: "{{ train_clear_remove_containers | bool }}"
      protect: "{{ train_protect }}"
      count_servers_as_free: "{{ train_pause | bool }}"
    pause:
      enabled: "{{ train_pause | bool }}"
      need: "{{ _train_need }}"
      protect: "{{ train_protect }}"
      method: "{{ train_method }}"
      exclusive: "{{ train_exclusive | bool }}"
      drain_timeout: "{{ train_drain_timeout if train_drain_timeout not in ['', none] else omit }}"
      health_timeout: "{{ train_health_timeout or omit }}"
    hold:
      enabled: "{{ _train_holds }}"
      size: "{{ _train_hold_size or omit }}"
      keep_free: "{{ '1GiB' if _train_holds_after and not _train_hold_size else omit }}"
      lend: "{{ train_hold_lend }}"
      image: "{{ train_hold_image or omit }}"
      ttl: "{{ train_hold_after if _train_holds_after else '1s' }}"
      after_job: true
    job:
      command: "{{ train_command }}"
      chdir: "{{ train_chdir }}"
      work: "{{ _train_uses_work }}"
      upload: "{{ _train_upload_id }}"
      setup: "{{ train_setup }}"
      fetch: "{{ train_fetch }}"
      env: "{{ train_env }}"
      max_time: "{{ train_max_time }}"
      grace: "{{ train_grace }}"
    container:
      enabled: "{{ train_image not in ['', none] }}"
      image: "{{ train_image }}"
      engine: "{{ train_result.engine or train_engine }}"
      volumes: "{{ train_volumes }}"
      network: "{{ train_network }}"
      ipc: "{{ train_ipc }}"
      shm_size: "{{ train_shm_size }}"
      privileged: "{{ train_privileged | bool }}"
      extra_args: "{{ train_extra_args }}"
  register: train_result
  # A job's failure is raised after the restore.
  failed_when: train_result is failed and train_result.reason | default('') != 'job_failed'

- name: Follow the run
  ansible.builtin.include_tasks: "{{ _train_tasks }}/wait.yml"
  when: _train_goes_on | bool and train_wait | bool

- name: Wait for the host's restore
  gpulease.core.gpu_run_info:
    run: "{{ train_result.job_id }}"
    collect: true
    state_dir: "{{ train_state_dir }}"
  register: borrow_result  # noqa: var-naming[no-role-prefix] (this role sets it too)
  when: _train_has_ended | bool and not ansible_check_mode

- name: Publish the receipt
  ansible.builtin.set_stats:
    data:
      gpulease_receipts: "{{ {inventory_hostname: borrow_result.receipt} }}"
  when: borrow_result.receipt | default(none) is mapping

- name: Summary
  gpulease.core.show:
    msg: "{{ borrow_result.summary | default(train_result.summary) }}"
    answer: false
  when: _train_outcome != 'unreachable'
