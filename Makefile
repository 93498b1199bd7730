# Each target installs the system packages that it needs, and says which.

CARGO ?= cargo
PREFIX ?= /usr/local
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
# Empty for root, and where there is no sudo: the program then says what it lacks.
SUDO := $(shell [ "$$(id -u)" = 0 ] || command -v sudo)
# Builds as the user, and runs only the result as root.
RUN_AS_ROOT := $(if $(SUDO),--config 'target."cfg(unix)".runner = "$(SUDO) -E"')

.PHONY: build setup demo test test-root test-stock-kernel bench lint install-c-library

build: setup
	$(CARGO) build --locked --release --package falcon-cli

setup:
	@scripts/install-packages build

demo: build
	$(SUDO) $(TARGET_DIR)/release/falcon demo

test:
	@scripts/install-packages build test
	$(CARGO) test --locked --workspace --no-fail-fast

test-root:
	@scripts/install-packages build test
	$(CARGO) test --locked --workspace --no-fail-fast $(RUN_AS_ROOT)

test-stock-kernel:
	@scripts/install-packages build vm
	CARGO='$(CARGO)' scripts/test-stock-kernel $(ONLY)

bench:
	@scripts/install-packages build test
	$(CARGO) bench --locked --workspace --bench '*' $(RUN_AS_ROOT) -- $(ONLY)

lint:
	@scripts/install-packages build lint
	scripts/lint

install-c-library:
	$(CARGO) build --locked --release --package falcon-cm-ffi
	scripts/install-c-library $(TARGET_DIR)/release/libfalcon_cm_ffi.so $(PREFIX)
