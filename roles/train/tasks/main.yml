---
- name: Forget this play's earlier run
  ansible.builtin.set_fact:  # noqa: var-naming[no-role-prefix] (this role sets it too)
    train_result: {}
    train_fetch_result: {}
    borrow_result: {}
  when: train_result is defined

# Whatever can fail or take long comes before anything is paused.
- name: Check that the host can start it
  ansible.builtin.include_tasks: "{{ _train_tasks }}/check_queue.yml"
  when: _train_is_queued | bool

- name: Upload the code
  gpulease.core.gpu_upload:
    lease: "{{ train_name }}"
    state_dir: "{{ train_state_dir }}"
    src: "{{ train_upload }}"
    exclude: "{{ train_upload_exclude }}"
    skip: "{{ [train_fetch_dest, gpulease_result_file | default('')] | select | list }}"
    max_size: "{{ train_upload_max_size }}"
    max_files: "{{ train_upload_max_files }}"
  register: _train_uploaded
  when: _train_uploads

- name: Get the job ready
  ansible.builtin.import_tasks: ready.yml

- name: Check the hold, and pull its image
  gpulease.core.gpu_hold:
    state: prepared
    lease: "{{ train_name }}"
    state_dir: "{{ train_state_dir }}"
    devices: "{{ train_devices | default(omit) }}"
    size: "{{ _train_hold_size or omit }}"
    keep_free: "{{ '1GiB' if _train_holds_after and not _train_hold_size else omit }}"
    lend: "{{ train_hold_lend }}"
    image: "{{ train_hold_image or omit }}"
    ttl: "{{ train_hold_after if _train_holds_after else '1s' }}"
  when: _train_holds

- name: Require every host
  ansible.builtin.include_tasks: "{{ _train_tasks }}/roll_call.yml"
  when: train_distributed | bool

- name: Run the job, and bring its results back
  block:
    - name: Leave the run with the host
      ansible.builtin.include_tasks: "{{ _train_tasks }}/queue.yml"
      when: _train_is_queued | bool

    - name: Borrow the devices for the job
      when: not _train_is_queued
      ansible.builtin.import_role:
        name: gpulease.core.borrow
        tasks_from: borrow.yml
        rolespec_validate: false
      vars:
        borrow_tasks: "{{ _train_tasks }}/job.yml"
        _borrow_caller: controller
        _borrow_first: "{{ _train_tasks ~ '/ready_late.yml' if _train_is_late else '' }}"
        _train_state: "{{ 'finished' if train_wait | bool else 'started' }}"
        borrow_name: "{{ train_name }}"
        borrow_job: "{{ train_result.job }}"
        borrow_keep_work: true
        borrow_devices: "{{ train_devices }}"
        borrow_need: "{{ _train_need }}"
        borrow_pick: "{{ train_pick }}"
        borrow_wait_timeout: "{{ train_wait_timeout }}"
        borrow_pause: "{{ train_pause }}"
        borrow_servers: "{{ train_servers }}"
        borrow_protect: "{{ train_protect }}"
        borrow_method: "{{ train_method }}"
        borrow_exclusive: "{{ train_exclusive }}"
        borrow_drain_timeout: "{{ train_drain_timeout }}"
        borrow_health_timeout: "{{ train_health_timeout }}"
        borrow_clear: "{{ train_clear }}"
        borrow_clear_scope: "{{ train_clear_scope }}"
        borrow_clear_targets: "{{ train_clear_targets }}"
        borrow_clear_grace: "{{ train_clear_grace }}"
        borrow_clear_remove_containers: "{{ train_clear_remove_containers }}"
        borrow_record: "{{ train_record }}"
        borrow_idle_timeout: "{{ train_idle_timeout }}"
        borrow_ttl: "{{ train_ttl }}"
        borrow_state_dir: "{{ train_state_dir }}"

  always:
    - name: Fetch the results
      gpulease.core.gpu_fetch:
        lease: "{{ train_name }}"
        state_dir: "{{ train_state_dir }}"
        job_id: "{{ train_result.job_id }}"
        paths: "{{ train_fetch }}"
        dest: "{{ train_fetch_dest or omit }}"
        required: false
      register: train_fetch_result
      when: _train_fetches and train_result.job_id | default(none) is string and _train_has_ended
      # What went wrong before matters more.
      ignore_errors: "{{ _train_outcome != 'succeeded' or borrow_result | default({}) is failed }}"

    - name: What was fetched
      gpulease.core.show:
        registered_as: train_fetch_result
        answer: false
      when: train_fetch_result.summary is defined and train_fetch_result is not failed

- name: End as the job ended
  gpulease.core.fail_with:
    reason: "{{ train_result.reason | default('job_failed') }}"
    msg: "{{ train_result.msg }}"
    details: "{{ train_result | dict2items | selectattr('key', 'in', _train_failure_details) | items2dict }}"
  when: _train_outcome not in ['succeeded', 'running', 'waiting']
