---
- name: Acquire the lease
  gpulease.core.gpu_lease:
    lease: "{{ borrow_name }}"
    devices: "{{ borrow_devices | default(omit) }}"
    pick: >-
      {{ {'count': borrow_pick, 'free': borrow_need, 'pause': borrow_pause | bool}
         if borrow_pick not in ['', none] else omit }}
    need: "{{ borrow_need if borrow_need not in ['', none] else 'unknown' }}"
    wait_timeout: "{{ borrow_wait_timeout }}"
    idle_timeout: "{{ borrow_idle_timeout }}"
    ttl: "{{ borrow_ttl }}"
    job: "{{ borrow_job or 'run ' ~ (2 ** 62) | random }}"
    caller: "{{ _borrow_caller | default(omit) }}"
    record: "{{ borrow_record }}"
    state_dir: "{{ borrow_state_dir }}"
  register: _borrow_lease

# The host restores by itself in the many cases where `always` does not run.
- name: Use the devices
  module_defaults:
    group/gpulease.core.gpu:
      lease: "{{ borrow_name }}"
      token: "{{ borrow_token }}"
      state_dir: "{{ borrow_state_dir }}"
  block:
    - name: Get ready, before anything is stopped
      ansible.builtin.include_tasks: "{{ _borrow_first }}"
      when: _borrow_first | default('') != ''

    - name: Clear stale holders
      gpulease.core.gpu_vram_clear:
        devices: "{{ borrow_device_ids }}"
        need: "{{ borrow_need if borrow_need not in ['', none] else omit }}"
        scope: "{{ borrow_clear_scope }}"
        targets: "{{ borrow_clear_targets }}"
        grace: "{{ borrow_clear_grace }}"
        remove_containers: "{{ borrow_clear_remove_containers }}"
        protect: "{{ borrow_protect }}"
        count_servers_as_free: "{{ borrow_pause }}"
      register: _borrow_clear
      when: borrow_clear | bool and not borrow_job_id

    - name: What was cleared
      gpulease.core.show:
        registered_as: _borrow_clear
        answer: false
      when: _borrow_clear is changed or _borrow_clear.spared_bytes | default(0) > 0

    - name: Pause LLM servers
      gpulease.core.llm_pause:
        devices: "{{ borrow_device_ids }}"
        need: "{{ borrow_need }}"
        servers: "{{ borrow_servers or omit }}"
        protect: "{{ borrow_protect }}"
        method: "{{ borrow_method }}"
        exclusive: "{{ borrow_exclusive }}"
        drain_timeout: "{{ borrow_drain_timeout if borrow_drain_timeout not in ['', none] else omit }}"
        health_timeout: "{{ borrow_health_timeout or omit }}"
      register: _borrow_pause
      when: borrow_pause | bool and not borrow_job_id

    - name: Run the tasks
      ansible.builtin.include_tasks: "{{ _borrow_file }}"

  rescue:
    - name: Gather diagnostics
      gpulease.core.gpu_info:
        devices: "{{ borrow_device_ids }}"
      register: _borrow_info
      failed_when: false
      ignore_unreachable: true

    - name: Pass the failure on
      gpulease.core.fail_with:
        reason: "{{ ansible_failed_result.reason | default('task_failed') }}"
        msg: "{{ _borrow_failure.msg | default('A task failed.') }}"
        details: >-
          {{ _borrow_failure | dict2items | selectattr('key', 'in', _borrow_failure_details) | items2dict
             | combine({'host_state': _borrow_info.summary | default('unknown')}) }}
      vars:
        # Ansible hands a rescue all that no_log kept off the screen.
        _borrow_failure: >-
          {{ ansible_failed_result | combine({'msg': 'A task with no_log failed.', 'log_tail': [], 'diagnostics': {}})
             if ansible_failed_task.no_log | default(false, true) | bool else ansible_failed_result }}

  always:
    - name: Give the host back
      tags: always
      when: _borrow_lease.token is defined
      block:
        - name: Release the lease
          gpulease.core.gpu_lease:
            state: released
            keep_work: "{{ borrow_keep_work }}"
          register: borrow_result
          when: not ansible_check_mode

        - name: Publish the receipt
          ansible.builtin.set_stats:
            data:
              gpulease_receipts: "{{ {inventory_hostname: borrow_result.receipt} }}"
          when: borrow_result.receipt | default(none) is mapping

        - name: Summary
          gpulease.core.show:
            msg: "{{ _borrow_outcome.summary }}"
            answer: false
          # --diff has shown the plan already.
          when: _borrow_outcome.summary is defined and not (ansible_check_mode and _borrow_outcome.diff is defined)
          vars:
            _borrow_outcome: "{{ _borrow_pause | default({}) if ansible_check_mode else borrow_result }}"
