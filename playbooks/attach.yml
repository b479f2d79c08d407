---
# It starts and stops nothing. Its variables are in meta/argument_specs.yml.
- name: Follow a run, or report one that has ended
  hosts: "{{ gpulease_hosts | default('all', true) }}"
  gather_facts: false
  tasks:
    - name: Check the call
      gpulease.core.check_call:
        playbook: attach
        changes_hosts: false
      tags: always

    - name: Choose the run
      gpulease.core.gpu_run_info:
        run: "{{ attach_run | default(omit) }}"
        lease: "{{ attach_name | default(omit) }}"
        state_dir: "{{ attach_state_dir | default(omit) }}"
      register: _attach_job

    - name: Follow it
      ansible.builtin.include_tasks: tasks/attach_wait.yml
      when: _attach_job.outcome in ['running', 'waiting'] and not ansible_check_mode

    - name: Report it, and bring its results back
      block:
        - name: Wait for the host's restore
          gpulease.core.gpu_run_info:
            run: "{{ _attach_job.job_id }}"
            collect: true
            state_dir: "{{ attach_state_dir | default(omit) }}"
          register: attach_result

        - name: Publish the receipt
          ansible.builtin.set_stats:
            data:
              gpulease_receipts: "{{ {inventory_hostname: attach_result.receipt} }}"
          when: attach_result.receipt is mapping

        - name: Summary
          gpulease.core.show:
            registered_as: attach_result
            answer: false

      always:
        - name: Fetch the results
          gpulease.core.gpu_fetch:
            lease: "{{ _attach_job.lease }}"
            job_id: "{{ _attach_job.job_id }}"
            dest: "{{ attach_fetch_dest | default(omit, true) }}"
            required: false
            state_dir: "{{ attach_state_dir | default(omit) }}"
          register: attach_fetch_result
          when:
            - attach_fetch | default(true) | bool
            - _attach_job.fetch | length > 0 and not _attach_job.is_setup
            - _attach_job.outcome not in ['running', 'waiting']
            - _attach_job.stopped_by not in ['cancelled', 'not_started'] or _attach_job.duration_seconds is number
          # What went wrong before matters more.
          ignore_errors: "{{ attach_result is failed or _attach_job.outcome != 'succeeded' }}"

        - name: What was fetched
          gpulease.core.show:
            registered_as: attach_fetch_result
            answer: false
          when: attach_fetch_result.summary is defined and attach_fetch_result is not failed

    - name: End as the job ended
      gpulease.core.fail_with:
        reason: "{{ _attach_failure.reason | default('job_failed') }}"
        msg: "{{ _attach_failure.msg }}"
        details: >-
          {{ {'exit_code': none if attach_result.is_setup else attach_result.exit_code,
              'log_path': attach_result.log_path, 'log_tail': attach_result.log_tail} }}
      when: attach_result.outcome != 'succeeded' and _attach_job.outcome not in ['running', 'waiting']
      vars:
        # If the job still runs, it is the following that has failed.
        _attach_failure: "{{ attach_result.failure | default(_attach_job) }}"
