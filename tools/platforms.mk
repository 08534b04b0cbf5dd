# Packages, and the tests on other kernels, machines and systems.

.PHONY: dist test-dist test-vm test-vm-arm64 test-old

dist:
	@tools/packages install build dist
	@tools/as-caller tools/dist/build $(BUILD)

test-dist: need-root dist
	@tools/packages install test roots
	@python=$$(tools/environment torch) && glibc=$$(tools/environment glibc-2.34) && \
		$(PYTEST) --glibc="$$glibc" -m dist $(TESTS)

VM_TOOLS = $(addprefix $(1)/tests/,tools/load_programs tools/load_agents tools/hold_registers \
	standin/torch/trainer)

test-vm: need-root
	@tools/packages install build test roots vm
	@$(AS_CALLER) all $(call VM_TOOLS,$(BUILD))
	@python=$$(tools/environment torch) && root=$$(tools/guest-root amd64) && \
		$(PYTEST) --guest-root="$$root" --numprocesses=0 -m vm -k "not arm64" $(TESTS)

ARM64_ROOT := $(abspath .venv/guest-arm64)
ARM64_FLAGS := --sysroot=$(ARM64_ROOT)

test-vm-arm64: need-root
	$(prepare-tests)
	@tools/packages install roots vm
	@tools/guest-root arm64 >/dev/null
	@$(AS_CALLER) all $(call VM_TOOLS,$(BUILD)/arm64) BUILD=$(BUILD)/arm64 \
		CC="aarch64-linux-gnu-gcc $(ARM64_FLAGS)" CXX="aarch64-linux-gnu-g++ $(ARM64_FLAGS)"
	@python=none && $(PYTEST) --guest-root=$(ARM64_ROOT) --numprocesses=0 -m vm -k arm64 $(TESTS)
	@python=none library=$$(tools/fetch-arm64-libtorch) && \
		$(PYTEST) --library="$$library" tests/e2e/test_sites.py -k "not overloads"

OLD_TORCHES ?= 1.9 1.10 1.11 1.12 1.13 2.0

test-old: need-root
	$(prepare-tests)
	@for version in $(OLD_TORCHES); do \
		echo "== torch $$version"; \
		python=$$(tools/environment old-$$version) && $(PYTEST) -m old $(TESTS) || exit 1; \
	done
