---
# An image with the collection in it, for playbooks that live in other projects. From the repository's root:
#   make dist && ansible-builder build --file awx/execution-environment.yml --context dist/context --tag gpulease-ee
version: 3
images:
  base_image:
    name: quay.io/centos/centos:stream9
dependencies:
  python_interpreter:
    package_system: python3.12
    python_path: /usr/bin/python3.12
  ansible_core:
    package_pip: ansible-core>=2.16
  ansible_runner:
    package_pip: ansible-runner
  system:
    - openssh-clients
    - sshpass
  galaxy:
    collections:
      - name: tarballs/gpulease-core-0.2.0.tar.gz
        type: file
additional_build_files:
  - src: ../dist/gpulease-core-0.2.0.tar.gz
    dest: tarballs
