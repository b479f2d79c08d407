# Every target makes the environment that it needs. `make help` lists them.

PYTHON ?= python3
CORES ?= oldest newest
VERSIONS = $(CORES:%=.venv-%/installed) .venv-target/installed
SANITY = .venv$(CORE:%=-%)
# The tools call each other by name.
TOOLS = PATH="$(CURDIR)/.venv/bin:$$PATH"
LAB = $(TOOLS) PYTHONPATH="$(CURDIR)/tests:$(CURDIR)/collections" python
# Many images set these. With them, Python reads a piped module a byte at a time, and compiles at every start.
unexport PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE

.PHONY: help train hardware wheels replay check lint sanity test versions scenario demo finetune trainers crashes soak bench lab dist venv environments linters ruff mypy ansible-lint

help:
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 14

train: .venv-train/installed ## Train a tiny model on this machine; needs no root, GPU or engine
	.venv-train/bin/ansible-playbook -i localhost, -c local train.yml -e @examples/local.yml \
		-e '{"ansible_python_interpreter": "$(CURDIR)/.venv-train/bin/python"}' $(ARGS)

hardware: ## The whole story on this machine's GPU; PYTHON must have torch
	$(PYTHON) tests/hardware $(ARGS)

wheels: ## What `make hardware` needs on an offline machine: ARGS='--python 3.12 --machine x86_64'
	$(PYTHON) tests/hardware wheels $(ARGS)

replay: ## Give the raw readings in a report of `make hardware` to today's parsers: REPORT=FILE
	$(PYTHON) tests/hardware replay $(if $(REPORT),--report "$(REPORT)")

check: ruff mypy ## Style, types, unit and flow tests, and the promises of earlier releases
	$(TOOLS) pytest -q tests/unit tests/promises
	$(TOOLS) pytest -q -n 4 tests/flows

lint: check ansible-lint ## The same, and ansible-lint

sanity: $(SANITY)/installed .venv-target/installed ## ansible-test sanity; for another ansible-core, CORE=oldest or newest
	$(SANITY)/bin/python tests/sanity/run.py $(ARGS)

test: venv ## Everything; the Molecule scenarios need root
	@$(LAB) -m lab.suite $(ARGS)

versions: venv $(VERSIONS) ## tests/local on the oldest and the newest ansible-core, with Python 3.9 on the target
	@status=0; for core in $(CORES); do echo "==== $$core"; \
		GPULEASE_ANSIBLE_PLAYBOOK="$(CURDIR)/.venv-$$core/bin/ansible-playbook" \
		GPULEASE_TARGET_PYTHON="$(CURDIR)/.venv-target/bin/python" \
		$(TOOLS) pytest -q $(or $(ARGS),tests/local) || status=1; done; exit $$status

scenario: venv ## One Molecule scenario: make scenario NAME=story
	@$(LAB) -m lab.suite $(or $(NAME),$(error name one: make scenario NAME=story))

demo: venv ## Play a whole borrow on a lab host; needs root
	@$(LAB) -m lab.demo $(ARGS)

finetune: venv ## Run examples/finetune on a lab host, with real torch on the CPU; needs root
	@$(LAB) -m lab.finetune $(ARGS)

trainers: venv ## Interrupt and resume the example trainers, on real torch, Transformers and Lightning
	@$(LAB) -m lab.trainers $(ARGS)

crashes: venv ## Crash a borrow at every write and every act; needs root
	@$(LAB) -m lab.faults.crashes $(ARGS)

soak: venv ## Many borrows with random faults, or with ARGS=--generated on random hosts; needs root
	@$(LAB) -m lab.soak $(ARGS)

bench: venv ## Run every benchmark; needs root
	@status=0; for file in benchmarks/bench_*.py; do echo "==== $$file"; $(LAB) $$file || status=1; done; exit $$status

lab: venv ## Build the lab's cache ahead of its first use; needs root
	@$(LAB) -m lab build

dist: .venv-train/installed ## Build the collection's tarball in dist/
	.venv-train/bin/ansible-galaxy collection build --force --output-path dist

venv: .venv/installed ## Install the pinned tools in .venv

environments: .venv-publish/installed $(if $(shell command -v micromamba),$(VERSIONS)) ## Install the tests' other tools

linters: ruff mypy ansible-lint

ruff: venv
	$(TOOLS) ruff check
	$(TOOLS) ruff format --check

mypy: venv
	$(TOOLS) mypy

ansible-lint: venv
	$(TOOLS) ansible-lint

.venv/installed: pins/dev.txt pins/train.txt
.venv-train/installed: pins/train.txt
.venv-publish/installed: pins/publish.txt pins/train.txt
.venv/installed .venv-train/installed .venv-publish/installed:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or newer is needed, not: $$($(PYTHON) -V 2>&1). Name one: make PYTHON=python3.12" >&2; exit 1; }
	@test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D) || \
		{ echo "Could not make $(@D). On Debian and Ubuntu, install python3-venv." >&2; exit 1; }
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

# These need a Python of their own, which comes from conda-forge.
.venv-oldest/installed: CONDA = python=3.10 pip
.venv-oldest/installed: pins/oldest.txt
.venv-newest/installed: CONDA = python=3.13 pip
.venv-newest/installed: pins/newest.txt
.venv-target/installed: CONDA = python=3.9
.venv-oldest/installed .venv-newest/installed .venv-target/installed:
	@command -v micromamba >/dev/null || { echo "micromamba must be on PATH, to install $(CONDA)." >&2; exit 1; }
	test -x $(@D)/bin/python || \
		micromamba create --yes --quiet --prefix "$(CURDIR)/$(@D)" --override-channels --channel conda-forge $(CONDA)
	$(if $<,$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<)
	@touch $@
