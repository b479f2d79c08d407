---
# A file that Ansible cannot parse ends the whole run without `always`, so find that out first.
- name: Check the tasks
  ansible.builtin.include_tasks:
    file: "{{ _borrow_file }}"
    apply:
      when: false
  when: query('gpulease.core.misspelt', 'borrow', refuse=false) == []  # always true: it only warns

- name: Borrow the devices
  ansible.builtin.import_tasks: borrow.yml
