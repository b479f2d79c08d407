---
# Covers every host of the play that has been read so far. Under `serial`, each batch adds to it.
- name: Write the report
  delegate_to: localhost
  become: false
  run_once: true  # noqa: run-once[task] (with the free strategy it only repeats)
  block:
    - name: Note how far the hosts are
      ansible.builtin.set_fact:
        __monitor_readings_written: "{{ __monitor_readings }}"

    - name: Make the report's folder
      ansible.builtin.file:
        path: "{{ __monitor_output }}"
        state: directory
        mode: u+rwx

    - name: Write the report
      ansible.builtin.copy:
        content: "{{ __monitor_results | gpulease.core.usage_report(monitor_title or 'GPU usage') }}"
        dest: "{{ __monitor_output }}/report.html"
        mode: "0644"
      diff: false

# With the free strategy every host writes, and a slow one could replace a fuller report.
- name: Write it again with the hosts that were read meanwhile
  ansible.builtin.include_tasks: write.yml
  when: __monitor_readings_written | default(__monitor_readings) | int != __monitor_readings | int
