# Needs Rust, Python 3.10+ and a C compiler. All else is installed in the .venv* folders.
# Targets and prerequisites are relative paths, so the checkout's own path may hold spaces.

PYTHON ?= python3

.PHONY: demo test bench lint typecheck check-generated test-rust test-python test-cu12 format debug release
.PHONY: quick test-interop test-oldest-torch test-packages test-release check-platforms sanitize dist
.NOTPARALLEL:

python := .venv/bin/python
pytest := -m pytest --numprocesses auto
# Python in another environment, with the extension that `debug` built.
python_in = VIRTUAL_ENV="$$PWD/$(1)" PYTHONPATH="$$PWD/python" $(1)/bin/python
# These link only inside Python, so pytest covers them.
rust_crates := --workspace --exclude cupria-py --exclude cupria-py-bindings --exclude cupria-py-interpreter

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

# A CI machine builds once and has a small disk, so it keeps no incremental state, and one PyTorch at a time.
ifdef CI
export CARGO_INCREMENTAL := 0
endif

demo: release
	$(python) examples/saxpy.py

test: lint check-generated test-rust typecheck docs test-python test-cu12 test-interop test-oldest-torch test-packages

# For the edit loop. It leaves out the sweeps that fail each driver call in turn.
quick: debug
	$(python) -m ruff check
	$(python) $(pytest) --quiet -rfE --failed-first --exitfirst -k "not test_a_failure_at_any_call"

bench: release
	$(python) benches/launching.py
	$(python) benches/replay_memory.py
	$(python) benches/calls.py
	$(python) benches/bandwidth.py
	$(python) benches/compiling.py
	$(python) benches/jit.py
	$(python) benches/frameworks.py
	$(python) benches/graphs.py
	$(python) benches/threads.py
	$(python) benches/instruction_costs.py
	$(python) benches/checks.py
	cargo run --locked --release --package cupria-bench

# The manual and the Python reference, as a site: target/docs/html/index.html
.PHONY: docs
docs: debug
	$(python) docs/build.py target/docs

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
	$(python) -m mypy.stubtest cupria --mypy-config-file pyproject.toml --concise --allowlist tests/project/stubtest-allowlist.txt

test-python: debug
	$(python) $(pytest)

test-cu12: debug .venv-cu12/installed
	VIRTUAL_ENV="$$VIRTUAL_ENV-cu12" cargo test --locked $(rust_crates) --test compile --test runtime
	VIRTUAL_ENV="$$VIRTUAL_ENV-cu12" cargo test --locked $(rust_crates) --lib runtime::resolver
	$(call python_in,.venv-cu12) $(pytest) tests/core/compile/test_link*.py tests/core/compile/test_program*.py \
		tests/core/compile/test_compiling_processes.py tests/core/compile/test_ordinary_source.py tests/core/launch/test_types.py \
		tests/core/launch/test_spans.py
	$(call python_in,.venv-cu12) $(pytest) tests/agreement -k test_kernel

# $(call test_beside,ENVIRONMENT,FIRST,LAST,OPTIONS) runs tests/interop in an environment whose libraries
# have wheels for Python 3.FIRST to 3.LAST with the GIL. Importing them takes longer than the tests do, so
# one process runs them all.
define test_beside
@if $(python) -c 'import sys; sys.exit(not ($(2) <= sys.version_info.minor <= $(3)) or "t" in sys.abiflags)'; then \
	$(MAKE) --no-print-directory $(1)/installed PYTHON=$(python) && \
	CUPRIA_DEVICE=cpu PYTHONDONTWRITEBYTECODE= $(call python_in,$(1)) -m pytest tests/interop $(4) \
	$(if $(CI),&& rm -rf $(1)); \
else \
	echo "SKIPPED $@: its pinned libraries need Python 3.$(2) to 3.$(3), with the GIL"; \
fi
endef

test-interop: debug
	$(call test_beside,.venv-interop,11,15,--require=torch --require=jax --require=triton)

test-oldest-torch: debug
	$(call test_beside,.venv-oldest-torch,10,13,--require=torch --require=triton)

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

# Kernels use memory through integer addresses, and the tests compare floats exactly.
miri := MIRIFLAGS="-Zmiri-disable-isolation -Zmiri-permissive-provenance -Zmiri-deterministic-floats" \
	cargo +nightly miri test --locked

# Needs cargo-deny, and nightly Rust with miri and rust-src.
sanitize: export CUPRIA_DEVICE := cpu
sanitize: .venv/installed
	RUSTFLAGS=-Zsanitizer=address LSAN_OPTIONS="suppressions='$$PWD/tests/project/leak-suppressions.txt'" \
		cargo +nightly test --locked --target-dir target/asan --target host-tuple --lib --tests \
		--package cupria --package cupria-cpu --package cupria-ptx
	$(miri) --package cupria --lib -- launch:: track:: memory::array memory::host_copy
	$(miri) --package cupria-cpu --test interpreter -- memory:: calls::a_full_heap calls::a_pointer_into calls::alloca calls::bad
	cargo deny --locked check

# An sdist, and a wheel for this Python. zig links it against glibc 2.17, whatever this machine has.
dist: .venv/installed
	.venv/bin/maturin sdist --out dist
	PATH="$$VIRTUAL_ENV/bin:$$PATH" maturin build --locked --release --zig --compatibility manylinux2014 \
		--interpreter $(python) --out dist

format: debug
	cargo fmt --all
	$(python) docs/stubs.py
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
.venv-cu12/installed: requirements/cu12.txt
.venv-interop/installed: requirements/interop.txt
.venv-oldest-torch/installed: requirements/oldest-torch.txt
# The tests import a small part of these, and Python compiles that part at first use.
.venv-interop/installed .venv-oldest-torch/installed: pip_options := --no-compile
.venv/installed .venv-cu12/installed .venv-interop/installed .venv-oldest-torch/installed: requirements/common.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 10) else "Python 3.10+ is needed: set PYTHON")'
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check $(pip_options) \
		$(addprefix --requirement ,$^)
	touch $@
