# Needs Rust, Python 3.10+ and a C compiler. All else is installed in .venv and .venv-cu12.
# Targets and prerequisites are relative paths, so the checkout's own path may hold spaces.

PYTHON ?= python3

.PHONY: demo test bench lint typecheck check-generated test-rust test-python test-cu12 format debug release
.PHONY: test-packages test-release check-platforms dist
.NOTPARALLEL:

python := .venv/bin/python
# These two link only inside Python, so pytest covers them.
rust_crates := --workspace --exclude cupria-py --exclude cupria-py-bindings

# Rust programs find NVIDIA's wheels through VIRTUAL_ENV.
export VIRTUAL_ENV := $(CURDIR)/.venv
# maturin refuses to choose between two environments.
unexport CONDA_PREFIX
# What maturin sets. With other values, cargo and maturin would rebuild PyO3 in turn.
export PYO3_PYTHON := $(VIRTUAL_ENV)/bin/python
export PYO3_BUILD_EXTENSION_MODULE := 1
export PYO3_ENVIRONMENT_SIGNATURE = $(shell $(python) -c 'import sys; print("cpython-%d.%d-64bit" % sys.version_info[:2])' 2>/dev/null)

# The GPU if there is one, else the CPU device.
export CUPRIA_DEVICE ?= auto

demo: release
	$(python) examples/saxpy.py

test: lint check-generated test-rust typecheck test-python test-cu12 test-packages

bench: release
	$(python) benches/calls.py
	$(python) benches/bandwidth.py
	$(python) benches/compiling.py
	$(python) benches/graphs.py
	$(python) benches/threads.py
	$(python) benches/solver.py
	cargo run --locked --release --package cupria-bench

.PHONY: reference
reference: debug
	$(python) docs/reference.py target/reference

lint: .venv/installed
	cargo fmt --all --check
	$(python) -m ruff check
	$(python) -m ruff format --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps $(rust_crates)

check-generated: .venv/installed .venv/cudla/installed .venv-cu12/installed
	cargo xtask generate --check
	cargo xtask check-abi

test-rust: .venv/installed
	cargo test --locked $(rust_crates)

typecheck: debug
	$(python) -m mypy python/cupria
	$(python) -m mypy.stubtest cupria --concise --allowlist tests/project/stubtest-allowlist.txt

test-python: debug
	$(python) -m pytest

test-cu12: debug .venv-cu12/installed
	VIRTUAL_ENV="$$VIRTUAL_ENV-cu12" cargo test --locked $(rust_crates) --test compile --test runtime
	VIRTUAL_ENV="$$VIRTUAL_ENV-cu12" cargo test --locked $(rust_crates) --lib runtime::resolver
	VIRTUAL_ENV="$$VIRTUAL_ENV-cu12" PYTHONPATH=python .venv-cu12/bin/python -m pytest tests/core/compile/test_link*.py tests/core/compile/test_program*.py
	VIRTUAL_ENV="$$VIRTUAL_ENV-cu12" PYTHONPATH=python .venv-cu12/bin/python -m pytest tests/agreement -k test_kernel

test-packages: .venv/installed
	$(python) tests/project/packaging/check.py wheel cargo-project

# The slower checks of the packages, which `test` leaves out.
test-release: .venv/installed
	$(python) tests/project/packaging/check.py sdist git crates

# Needs Rust's standard library for each target.
check-platforms: .venv/installed
	for target in x86_64-pc-windows-msvc aarch64-unknown-linux-gnu; do \
		PYO3_CROSS_PYTHON_VERSION=3.12 cargo clippy --locked --workspace --exclude xtask --exclude cupria-bench \
			--target $$target -- -D warnings || exit; \
	done

# An sdist, and a wheel for this Python. zig links it against glibc 2.17, whatever this machine has.
dist: .venv/installed
	.venv/bin/maturin sdist --out dist
	PATH="$$VIRTUAL_ENV/bin:$$PATH" maturin build --locked --release --zig --compatibility manylinux2014 \
		--interpreter $(python) --out dist

format: .venv/installed
	cargo fmt --all
	$(python) -m ruff check --fix
	$(python) -m ruff format

# Each builds the extension, and installs cupria in .venv as an editable package.
debug: .venv/installed
	.venv/bin/maturin develop --locked --quiet

release: .venv/installed
	.venv/bin/maturin develop --locked --release

.venv/cudla/installed: requirements/cudla.txt | .venv/installed
	$(python) -m pip install --quiet --disable-pip-version-check --requirement $< --upgrade --target $(@D) \
		--no-deps --platform manylinux2014_aarch64 --only-binary :all:
	touch $@

.venv/installed: requirements/dev.txt
.venv-cu12/installed: requirements/cu12.txt requirements/dev.txt
.venv/installed: requirements := requirements/dev.txt
.venv-cu12/installed: requirements := requirements/cu12.txt
.venv/installed .venv-cu12/installed:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 10) else "Python 3.10+ is needed: set PYTHON")'
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $(requirements)
	touch $@
