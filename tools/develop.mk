# Everything but the build itself: demo, tests, linters and the benchmark.

.PHONY: demo test test-long test-frameworks test-fleet test-matrix test-pythons test-gpu portable fuzz fuzzers stress bench bench-capture bench-job bench-launches bench-report bench-serve lint format test-programs need-root

# Under sudo these install as root, and build as the user who called it.
AS_CALLER := tools/as-caller $(MAKE) --no-print-directory -j$(shell nproc)
export PYTHON
export PYTHONDONTWRITEBYTECODE := 1

need-root:
	@[ "$$(id -u)" = 0 ] || { echo "Probing needs root: sudo make $(MAKECMDGOALS)" >&2; exit 1; }

demo: need-root
	@tools/packages install build
	@$(AS_CALLER) all
	@python=$$(tools/environment torch) && tools/demo $(BUILD)/profbpf "$$python" $(BUILD)/demo

# The unit tests, and a second profbpf for some end-to-end tests, run under the sanitizers.
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
LIBRARY_OBJECTS := $(filter-out $(BUILD)/user/cli/main.o,$(OBJECTS))
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
TEST_TOOLS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/tools/*.c))
FIXTURES := $(patsubst tests/%.s,$(BUILD)/tests/%.so,$(wildcard tests/fixtures/*.s))

$(UNIT_TESTS) $(TEST_TOOLS): %: %.o $(LIBRARY_OBJECTS)
	@echo "  LINK  $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS) -lcmocka

AGENT_PARTS := $(patsubst %,$(BUILD)/user/agent/%.o,activities buffers clock cupti gpu_ring)
$(BUILD)/tests/tools/replay_activities $(BUILD)/tests/unit/test_gpu: $(AGENT_PARTS)

$(BUILD)/tests/tools/race_rings: $(AGENT_PARTS) $(BUILD)/user/agent/writer.o

$(BUILD)/tests/unit/test_pages: $(BUILD)/user/agent/pages.o

FUZZERS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/fuzz/fuzz_*.c))

$(FUZZERS): %: %.o $(LIBRARY_OBJECTS)
	@echo "  LINK  $@"
	@$(CC) $(CFLAGS) -fsanitize=fuzzer $(LDFLAGS) -o $@ $^ $(LDLIBS)

fuzzers: $(FUZZERS) $(FIXTURES) $(BUILD)/tests/standin/libcudart-standin.so \
	$(BUILD)/tests/standin/torch/libtorch_cpu.so

$(BUILD)/tests/fixtures/flow_%.so: tests/fixtures/flow_%.s
	@echo "  AS    $<"
	@mkdir -p $(@D)
	@$*-linux-gnu-as -o $(@:.so=.o) $<
	@$*-linux-gnu-ld -shared --eh-frame-hdr -Bsymbolic -o $@ $(@:.so=.o)

# They are loaded into trainers, so they take no sanitizer. Like NVIDIA's, they make no tail calls.
# Their names differ from those of the libraries that a CUDA wheel has loaded already.
# Like the agent, they name no version of glibc.
STANDIN := $(BUILD)/tests/standin
STANDINS := $(addprefix $(STANDIN)/,libcuda.so.standin libcudart-standin.so libnccl-standin.so libkernels.so \
	libcupti-standin.so libcupti.so.11.standin libcupti.so.2022.3.0 libcupti.so.2022.4.0 \
	nvml/libnvidia-ml.so.1 libheld-children.so libfailing-fork.so)

$(STANDIN)/libheld-children.so: tests/standin/held_children.c
$(STANDIN)/libfailing-fork.so: tests/standin/failing_fork.c
$(STANDIN)/nvml/libnvidia-ml.so.1: tests/standin/nvml.c user/fleet/nvml.h
$(STANDIN)/libcuda.so.standin: tests/standin/driver.c
$(STANDIN)/libcudart-standin.so: tests/standin/runtime.c $(STANDIN)/libcuda.so.standin
$(STANDIN)/libnccl-standin.so: tests/standin/nccl.c $(STANDIN)/libcuda.so.standin
$(STANDIN)/libkernels.so: tests/standin/kernels.c $(STANDIN)/libcudart-standin.so
$(filter $(STANDIN)/libcupti%,$(STANDINS)): $(wildcard tests/standin/cupti*.c) $(STANDIN)/libcuda.so.standin

$(STANDINS): $(wildcard tests/standin/*.h)
	@echo "  LINK  $@"
	@mkdir -p $(@D)
	@$(CC) $(USER_FLAGS) -O2 -fPIC -fno-optimize-sibling-calls -shared -nostdlib \
		-Wl,-soname,$(@F),-rpath,'$$ORIGIN' -o $@ $(filter %.c,$^) $(filter-out %.c %.h,$^) -lgcc

TORCH_STANDIN := $(STANDIN)/torch/libtorch_cpu.so

$(TORCH_STANDIN): tests/standin/torch/operators.cpp tests/standin/torch/torch.h
	@echo "  CXX   $@"
	@mkdir -p $(@D)
	@$(CXX) -std=c++17 -O2 -fPIC -shared -s -o $@ $<

$(STANDIN)/torch/trainer: tests/standin/torch/trainer.cpp $(TORCH_STANDIN)
	@echo "  CXX   $@"
	@$(CXX) -std=c++17 -O2 -o $@ $< -L$(@D) -ltorch_cpu -Wl,-rpath,'$$ORIGIN'

test-programs: all $(UNIT_TESTS) $(TEST_TOOLS) $(FIXTURES) $(STANDINS)

-include $(UNIT_TESTS:=.d) $(TEST_TOOLS:=.d) $(FUZZERS:=.d) $(wildcard $(BUILD)/user/agent/*.d)

define prepare-tests
	@tools/packages install build test
	@$(AS_CALLER) all
	@$(AS_CALLER) test-programs BUILD=$(BUILD)/sanitized CFLAGS="$(SANITIZE)"
endef

# Much of a test is waiting for the kernel to take probes out.
TEST_JOBS ?= 3

# The tests that need these two directories skip without them.
CUDA_FILES ?= $(wildcard .venv/cuda)
GPU_TRACES ?=

# pytest ARGUMENTS, with $$python as the trainers' Python.
PYTEST = "$$(tools/environment test)" -m pytest --build=$(BUILD) --torch-python="$$python" \
	--numprocesses=$(TEST_JOBS) --cuda="$(CUDA_FILES)" --gpu-traces="$(GPU_TRACES)"

OWN_TARGETS := long or frameworks or fleet or fuzz or dist or vm or old

test: need-root
	$(prepare-tests)
	@python=$$(tools/environment torch) && $(PYTEST) -m "not ($(OWN_TARGETS))" $(TESTS)

test-long: need-root
	$(prepare-tests)
	@python=$$(tools/environment torch) && $(PYTEST) -m long $(TESTS)

test-frameworks: need-root
	$(prepare-tests)
	@python=$$(tools/environment frameworks) && $(PYTEST) -m frameworks $(TESTS)

test-fleet: need-root
	$(prepare-tests)
	@tools/packages install fleet
	@python=$$(tools/environment torch) && kubernetes=$$(tools/environment kubernetes) && \
		$(PYTEST) --kubernetes="$$kubernetes" -m fleet $(TESTS)

# With 0, a fixed number of inputs from a fixed seed.
FUZZ_SECONDS ?= 0

fuzz:
	@tools/packages install build test fuzz
	@$(AS_CALLER) fuzzers BUILD=$(BUILD)/fuzz CC=$(CLANG) CFLAGS="$(SANITIZE) -fsanitize=fuzzer-no-link"
	@$(AS_CALLER) $(BUILD)/threads/tests/tools/race_rings BUILD=$(BUILD)/threads \
		CFLAGS="-O1 -g -fsanitize=thread"
	@python=none && $(PYTEST) --fuzz-seconds=$(FUZZ_SECONDS) -m fuzz $(TESTS)

stress: need-root
	$(prepare-tests)
	@python=$$(tools/environment torch) && \
		$(PYTEST) --injections=1000 --kills=200 --cupti-starts=50 --attaches=200 \
		tests/e2e/test_stress.py tests/e2e/test_mishaps.py $(TESTS)

MATRIX ?= pypi-newest pypi-2.5.1 pypi-2.1.2 conda-2.13.0

test-matrix: need-root
	$(prepare-tests)
	@for name in $(MATRIX); do \
		echo "== $$name"; \
		python=$$(tools/environment $$name) && $(PYTEST) -m matrix $(TESTS) || exit 1; \
	done
	@echo "== the agent under glibc 2.17"
	@python=$$(tools/environment glibc-2.17) && $(PYTEST) -m matrix $(TESTS) \
		$(patsubst %,tests/e2e/test_%.py,agent_life injection stress spans stacks)
	@echo "== the newest arm64 wheel's sites"
	@python=none library=$$(tools/fetch-arm64-libtorch) && \
		$(PYTEST) --library="$$library" tests/e2e/test_sites.py -k "not overloads"

PYTHONS ?= 3.9 3.10 3.11 3.12 3.13 3.14

test-pythons: need-root
	$(prepare-tests)
	@for version in $(PYTHONS); do \
		echo "== CPython $$version"; \
		python=$$(tools/environment python-$$version) && $(PYTEST) -m pythons $(TESTS) || exit 1; \
	done

# A directory that needs no library but libc, so that it can be carried to a machine with a GPU.
PORTABLE := $(BUILD)/portable/profbpf

portable: $(PORTABLE)

$(PORTABLE): $(OBJECTS)
	@echo "  LINK  $@"
	@mkdir -p $(@D)
	@$(CC) $(CFLAGS) $(LDFLAGS) -s -o $@.new $^ $(LDLIBS) -Wl,--disable-new-dtags,-rpath,'$$ORIGIN'
	@rm -f $(@D)/*.so*
	@cp $$(ldd $@.new | awk '$$2 == "=>" && $$1 !~ /^lib(c|m|dl|rt|pthread)\.so/ { print $$3 }') $(@D)
	@mv $@.new $@

# It installs nothing, and builds only where it can.
test-gpu: need-root
	@if tools/packages check build 2>/dev/null || [ ! -x $(PORTABLE) ]; then $(AS_CALLER) portable; fi
	@$(or $(PYTHON),python3) tests/gpu/compare.py $(PORTABLE)

BENCH_PROGRAM := $(BUILD)/tools/bench/empty_probes

$(BENCH_PROGRAM): %: %.o $(LIBRARY_OBJECTS)
	@echo "  LINK  $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

-include $(BENCH_PROGRAM).d

BENCH_CALLBACK := $(BUILD)/tools/bench/bare_callback.so

$(BENCH_CALLBACK): tools/bench/bare_callback.c user/agent/torch.c $(wildcard user/agent/*.h)
	@echo "  LINK  $@"
	@mkdir -p $(@D)
	@$(CC) $(USER_FLAGS) $(AGENT_FLAGS) -o $@ $(filter %.c,$^)

bench-launches: need-root
	@tools/packages install build
	@$(AS_CALLER) all $(STANDINS)
	@python=$$(tools/environment torch) && "$$python" tools/bench/launches.py $(BUILD) $(BENCH_FLAGS)

bench-report: all
	@python=$$(tools/environment test) && "$$python" tools/bench/report.py $(BUILD) $(BENCH_FLAGS)

bench-serve: need-root
	@tools/packages install build
	@$(AS_CALLER) all
	@python=$$(tools/environment torch) && "$$python" tools/bench/serve.py $(BUILD) $(BENCH_FLAGS)

bench-job: need-root
	@tools/packages install build
	@$(AS_CALLER) all
	@python=$$(tools/environment torch) && "$$python" tools/bench/job.py $(BUILD) $(BENCH_FLAGS)

bench-capture: need-root
	@tools/packages install build
	@$(AS_CALLER) all $(BENCH_PROGRAM) $(BENCH_CALLBACK)
	@python=$$(tools/environment torch) && spy=$$(tools/environment py-spy) && \
		"$$python" tools/bench/run.py $(BUILD) "$${spy%/*}/py-spy" $(BENCH_FLAGS)

# One at a time, and all of them even if one misses a goal.
bench:
	@$(MAKE) --no-print-directory --keep-going -j1 bench-capture bench-job bench-launches bench-report bench-serve

C_FILES = $(shell find bpf include user tests tools -name '*.[ch]' -o -name '*.cu' -o -name '*.cpp')
SCRIPTS = .ci/run tools/dist/completion.bash $(shell grep -rlE '^.!/bin/(ba)?sh' tools tests)

CUDA_13_FLAGS = -isystem $(CUDA_FILES)/nvml/nvidia/cu13/include -isystem $(CUDA_FILES)/13.0/nvidia/cu13/include $(subst =,=CUpti_Activity,-DKERNEL=Kernel10 \
	-DMEMCPY=Memcpy6 -DMEMCPYPTOP=MemcpyPtoP4 -DMEMSET=Memset4 -DSYNCHRONIZATION=Synchronization2 \
	-DDEVICE=Device5 -DCONTEXT=Context3)

format:
	clang-format -i $(C_FILES)
	"$$(tools/environment lint)" -m ruff format .

lint: $(SKELETON)
	@tools/packages install test lint
	@echo clang-format
	@clang-format --dry-run --Werror $(C_FILES)
	@echo clang-tidy
	@echo $(filter-out bpf/% tests/cuda/%,$(filter %.c,$(C_FILES))) | \
		xargs -n 4 -P $$(nproc) sh -c 'clang-tidy --quiet "$$@" -- $(USER_FLAGS) 2>/dev/null' tidy
	@clang-tidy --quiet $(filter %.cpp,$(C_FILES)) -- -std=c++17 2>/dev/null
	@clang-tidy --quiet bpf/*.c -- $(BPF_FLAGS) 2>/dev/null
	@$(if $(CUDA_FILES),clang-tidy --quiet tests/cuda/*.c -- $(USER_FLAGS) $(CUDA_13_FLAGS) 2>/dev/null, \
		echo "no CUDA files: tests/cuda is left out")
	shellcheck $(SCRIPTS)
	python=$$(tools/environment lint) && "$$python" -m ruff check . && \
		"$$python" -m ruff format --check . && "$$python" -m mypy tools
