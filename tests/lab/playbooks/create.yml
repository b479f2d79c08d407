---
- name: Create the scenario's lab
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  tasks:
    - name: Boot the hosts, and add them to Molecule's inventory
      ansible.builtin.command:
        argv:
          - "{{ ansible_playbook_python }}"
          - -m
          - lab
          - up
          - --scenario={{ lookup('ansible.builtin.env', 'MOLECULE_SCENARIO_DIRECTORY') }}
          - --inventory={{ lookup('ansible.builtin.env', 'MOLECULE_INVENTORY_FILE') | dirname }}/lab.json
      changed_when: true
