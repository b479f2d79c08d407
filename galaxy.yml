---
namespace: gpulease
name: core
version: 0.2.0
readme: README.md
description: Borrow a GPU host for a job, and give it back as it was.
authors:
  - gpulease contributors
license:
  - GPL-3.0-or-later
tags: [infrastructure, linux, tools, gpu, llm]
# Galaxy requires a value. Set it to wherever this collection is published.
repository: https://git.example.org/gpulease/core
build_ignore:
  - .*
  - "*.tar.gz"
  - "*/__pycache__"
  - Makefile
  - ansible.cfg
  - benchmarks
  - collections
  - dist
  - examples/*/.*
  - gpu-usage
  - gpulease-*
  - hardware-report.json
  - molecule
  - pins
  - pyproject.toml
  - src
  - tests
  - train.yml
