# `make` builds build/profbpf and installs nothing. docs/testing.md lists the other targets.

BUILD ?= build
PREFIX ?= /usr/local
CLANG ?= clang
# Each event passes through a dozen files, so inlining across them writes a trace a seventh sooner.
LTO := $(shell echo 'int main(void) {}' | $(CC) -flto=auto -xc - -o /dev/null 2>/dev/null && echo -flto=auto)
CFLAGS ?= -O2 -g -D_FORTIFY_SOURCE=2 -fstack-protector-strong -fno-strict-aliasing $(LTO)
BPFTOOL ?= $(shell tools/find-bpftool)

MACHINE := $(shell $(CC) -dumpmachine 2>/dev/null)
BPF_ARCH := $(if $(filter aarch64%,$(MACHINE)),arm64,x86)

WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wno-format-nonliteral -Wstrict-prototypes \
	-Wmissing-prototypes $(if $(WERROR),-Werror)
USER_FLAGS := -std=gnu11 -D_GNU_SOURCE -Iuser -Iinclude -isystem $(BUILD)/bpf $(WARNINGS)
# Loading takes some 5 microseconds for each instruction, at every attach, so loops stay loops.
BPF_FLAGS := -target bpf -mcpu=v3 -O2 -fno-unroll-loops -g -D__TARGET_ARCH_$(BPF_ARCH) -Iinclude \
	-idirafter /usr/include/$(shell cc -print-multiarch 2>/dev/null) -Wall $(if $(WERROR),-Werror)
LDLIBS := $(LINKAGE) -lbpf -lelf -lcapstone -liberty -lz -lcjson -lmicrohttpd -lnghttp2 \
	-Wl,-Bdynamic,--build-id -pthread

# The agent names no library and no symbol version, so that it loads under any glibc. It takes
# none of CFLAGS, which may call for more than that. The allocator's exceptions pass through it.
AGENT_FLAGS := -O2 -fPIC -shared -nostdlib -s -fvisibility=hidden -fno-stack-protector -fno-plt \
	-fno-tree-slp-vectorize -fasynchronous-unwind-tables -U_FORTIFY_SOURCE \
	-Wl,--eh-frame-hdr,-z,now,-z,nodelete,-z,noexecstack,--hash-style=both
AGENT_SOURCES := $(wildcard user/agent/*.c)
AGENT := $(BUILD)/libprofbpf-agent.so

SOURCES := $(filter-out $(AGENT_SOURCES),$(wildcard user/*/*.c user/*/*/*.c))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
BPF_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard bpf/*.bpf.c))
SKELETON := $(BUILD)/bpf/probes.skel.h

.DELETE_ON_ERROR:
.PHONY: all install uninstall clean

all: $(BUILD)/profbpf

$(BUILD)/profbpf: $(OBJECTS)
	@echo "  LINK  $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(BUILD)/%.o: %.c | $(BUILD)/.checked
	@echo "  CC    $<"
	@mkdir -p $(@D)
	@$(CC) $(USER_FLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/bpf/%.o: bpf/%.c | $(BUILD)/.checked
	@echo "  BPF   $<"
	@mkdir -p $(@D)
	@$(CLANG) $(BPF_FLAGS) -MMD -MP -c -o $@ $<

$(SKELETON): $(BPF_OBJECTS)
	@echo "  SKEL  $@"
	@$(BPFTOOL) gen object $(@D)/probes.o $^
	@$(BPFTOOL) gen skeleton $(@D)/probes.o name probes >$@

$(BUILD)/user/capture/programs.o: $(SKELETON)

$(AGENT): $(AGENT_SOURCES) $(wildcard user/agent/*.h include/*.h) | $(BUILD)/.checked
	@echo "  AGENT $@"
	@$(CC) $(USER_FLAGS) $(AGENT_FLAGS) -o $@ $(AGENT_SOURCES) -lgcc

$(BUILD)/user/capture/agent/image.o: $(AGENT)
$(BUILD)/user/capture/agent/image.o: override CFLAGS += -Wa,-I$(BUILD) -fno-lto

$(BUILD)/.checked:
	@CC="$(CC)" CLANG="$(CLANG)" tools/packages check build
	@mkdir -p $(@D) && touch $@

INSTALLED := bin/profbpf lib/profbpf lib/systemd/system/profbpf.service share/profbpf \
	share/doc/profbpf share/man/man1/profbpf.1.gz share/bash-completion/completions/profbpf
PUT := install -D -m 644

install: TO = $(DESTDIR)$(PREFIX)
install: $(BUILD)/profbpf
	install -D $< $(TO)/bin/profbpf
	$(PUT) -t $(TO)/lib/profbpf $(AGENT)
	$(PUT) -t $(TO)/share/doc/profbpf README.md CHANGELOG.md LICENSE
	$(PUT) -t $(TO)/share/doc/profbpf/docs docs/*.*
	$(PUT) -t $(TO)/share/profbpf $(addprefix tools/deploy/,alerts.yml dashboard.json daemonset.yaml)
	install -t $(TO)/share/profbpf tools/deploy/slurm-capture
	$(PUT) tools/dist/completion.bash $(TO)/share/bash-completion/completions/profbpf
	tools/dist/manual $< $(PREFIX) | gzip -9n | $(PUT) /dev/stdin $(TO)/share/man/man1/profbpf.1.gz
	sed 's|/usr/local|$(PREFIX)|' tools/deploy/profbpf.service | \
		$(PUT) /dev/stdin $(TO)/lib/systemd/system/profbpf.service

uninstall:
	rm -rf $(addprefix $(DESTDIR)$(PREFIX)/,$(INSTALLED))

clean:
	rm -rf $(BUILD)

include tools/develop.mk tools/platforms.mk

-include $(OBJECTS:.o=.d) $(BPF_OBJECTS:.o=.d)
