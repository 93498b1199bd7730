# Each target installs the system packages that it needs, and says which.

CARGO ?= cargo
PREFIX ?= /usr/local
PROFILE ?= release
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
BUILT := $(TARGET_DIR)/$(patsubst dev,debug,$(PROFILE))
WHEELS := $(TARGET_DIR)/wheels/$(PROFILE)
# Empty for root, and where there is no sudo: the program then says what it lacks.
SUDO := $(shell [ "$$(id -u)" = 0 ] || command -v sudo)
# Builds as the user, and runs only the result as root.
RUN_AS_ROOT := $(if $(SUDO),--config 'target."cfg(unix)".runner = "$(SUDO) -E"')

.PHONY: build setup demo test test-root test-stock-kernel test-generated bench bench-python bench-stock-kernel lint
.PHONY: install install-c-library deb wheel test-python test-crates test-libraries test-install

build: setup
	$(CARGO) build --locked --profile $(PROFILE) --package falcon-cli --package falcon-cm-ffi

setup:
	@scripts/install-packages build

demo: build
	$(SUDO) $(BUILT)/falcon demo

test:
	@scripts/install-packages build test
	$(CARGO) test --locked --workspace --no-fail-fast
	$(MAKE) test-python

test-root:
	@scripts/install-packages build test
	$(CARGO) test --locked --workspace --no-fail-fast $(RUN_AS_ROOT)
	$(MAKE) test-python

test-python:
	@scripts/install-packages build test
	$(CARGO) test --locked --workspace --no-run --quiet
	$(MAKE) wheel PROFILE=dev
	scripts/test-python $(TARGET_DIR)/wheels/dev/*.whl $(TARGET_DIR)/debug/falcon-under-test

# It takes what `make test test-crates` has built.
test-libraries:
	SUDO='$(SUDO)' packaging/tests/libraries/run $(TARGET_DIR)/debug/falcon-under-test \
		$(TARGET_DIR)/debug/deps/libfalcon_cm_ffi.so $(TARGET_DIR)/wheels/dev/*.whl

test-crates:
	@scripts/install-packages build
	CARGO='$(CARGO)' scripts/test-crates

test-stock-kernel:
	@scripts/install-packages build vm
	CARGO='$(CARGO)' scripts/test-stock-kernel $(ONLY)

test-generated:
	@scripts/install-packages build vm
	CARGO='$(CARGO)' scripts/test-generated $(SEEDS)

bench:
	@scripts/install-packages build test
	$(CARGO) bench --locked --workspace --bench '*' $(RUN_AS_ROOT) -- $(ONLY)

bench-python: wheel
	tools=$$(scripts/python-tools) && $$tools/pip install --quiet --no-deps --upgrade --target $(WHEELS)/installed $(WHEELS)/*.whl && \
		PYTHONPATH=$(WHEELS)/installed $$tools/python python/benches/tables.py

bench-stock-kernel:
	@scripts/install-packages build vm
	$(CARGO) bench --locked --workspace --profile $(PROFILE) --bench network \
		--config 'target."cfg(unix)".runner = ["$(CURDIR)/scripts/stock-kernel", "--icount"]' -- router-tcp

lint:
	@scripts/install-packages build lint python
	scripts/lint

# Builds nothing, so that root needs no cargo.
install:
	scripts/install-files $(BUILT)/falcon $(BUILT)/libfalcon_cm_ffi.so $(PREFIX)

install-c-library:
	$(CARGO) build --locked --profile $(PROFILE) --package falcon-cm-ffi
	scripts/install-c-library $(BUILT)/libfalcon_cm_ffi.so $(PREFIX)

deb: build
	@CARGO='$(CARGO)' scripts/build-deb $(BUILT)/falcon $(BUILT)/libfalcon_cm_ffi.so $(TARGET_DIR)/debian

wheel:
	@scripts/install-packages python
	rm -rf $(WHEELS)
	"$$(scripts/python-tools)/maturin" build --profile $(PROFILE) --manifest-path python/Cargo.toml --out $(WHEELS)

test-install: deb wheel test-crates
	@scripts/install-packages test deb
	CARGO='$(CARGO)' SUDO='$(SUDO)' scripts/test-install $(PROFILE) $(TARGET_DIR) $(TARGET_DIR)/debian/*.deb $(WHEELS)/*.whl
