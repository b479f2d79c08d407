---
# What all scenarios share. A scenario's own molecule.yml only lists its hosts.
# Molecule always looks for a scenario named `default`, and logs a CRITICAL without one. Ours tests the lab itself.

# The collection resolves through collections/, so there is nothing to install.
prerun: false

ansible:
  env:
    ANSIBLE_CONFIG: ${MOLECULE_PROJECT_DIRECTORY}/ansible.cfg
    # The suite names the hook of tests/lab/bytecode.py.
    PYTHONPATH: ${MOLECULE_PROJECT_DIRECTORY}/tests:${GPULEASE_LAB_HOOK:-/nonexistent}
  executor:
    backend: ansible-playbook
  playbooks:
    create: ${MOLECULE_PROJECT_DIRECTORY}/tests/lab/playbooks/create.yml
    destroy: ${MOLECULE_PROJECT_DIRECTORY}/tests/lab/playbooks/destroy.yml

scenario:
  create_sequence: [create]
  converge_sequence: [create, converge]
  destroy_sequence: [destroy]
  test_sequence: [create, converge, verify, destroy]

verifier:
  name: testinfra
