# A short front for CMake. Missing packages are installed on the way; see scripts/install-packages.
BUILD ?= build
JOBS ?= $(shell nproc)
# Tests spend much of their time waiting, so more of them run at once than there are CPUs.
TEST_JOBS ?= $(shell expr $(JOBS) + 2)
CMAKE_FLAGS ?=
CTEST_FLAGS ?=
FUZZ_SECONDS ?= 60
FUZZ_TARGETS ?=
THREAD_SUITES ?= $(addprefix api/,actions agents boxd changes client exec files handles keys \
    process proxies review routes sandbox terminal) \
    $(addprefix cli/,e2b e2b_commands e2b_ports e2b_sandboxes e2b_templates e2b_volumes) \
    $(addprefix cli/,gateway mcp node_genkit node_sandbox sdk serve)
VM_STEPS ?= vm-root vm-tester vm-network vm-power
PREFIX ?= /usr/local

.PHONY: all install uninstall deb node npm python wheel demo fixtures test test-cluster \
    test-differences test-dockerfiles test-faults test-inspect test-load test-pip test-threads test-vm \
    vm-root vm-tester vm-network vm-power bench bench-vm bench-scale fuzz lint format clean reconfigure

all: $(BUILD)/build.ninja
	@cmake --build $(BUILD)

# Flags reach a build that exists already, too.
$(BUILD)/build.ninja: $(if $(CMAKE_FLAGS),reconfigure)
	@scripts/install-packages build
	cmake -S . -B $(BUILD) -G Ninja $(CMAKE_FLAGS)

install:
	@scripts/install-packages build
	@scripts/build-product $(BUILD) "$(PREFIX)" $(CMAKE_FLAGS)
	@DESTDIR="$(DESTDIR)" scripts/install $(BUILD) "$(PREFIX)"

uninstall:
	@DESTDIR="$(DESTDIR)" scripts/install --undo "$(PREFIX)"

deb:
	@scripts/install-packages build deb
	@scripts/build-product $(BUILD) /usr $(CMAKE_FLAGS)
	@scripts/make-deb $(BUILD) $(BUILD)

# The Node package, in place and then as a tarball in $(BUILD).
node: $(BUILD)/build.ninja
	@cmake --build $(BUILD) --target node-programs
	@scripts/build-node $(BUILD)

npm: node
	@cd bindings/node && npm pack --silent --ignore-scripts --pack-destination "$(abspath $(BUILD))"

# The Python package, in place and then as a wheel in $(BUILD).
python:
	@scripts/install-packages python
	@bindings/python/unasync.py

wheel: $(BUILD)/build.ninja python
	@cmake --build $(BUILD) --target node-programs
	@bindings/python/backend.py $(BUILD) $(BUILD)

demo: $(BUILD)/build.ninja
	@cmake --build $(BUILD) --target product demo demo-tool
	@$(BUILD)/examples/demo

# The real clients that the tests drive.
fixtures:
	@scripts/install-packages test
	@scripts/install-npm $(dir $(wildcard tests/fixtures/*/package-lock.json))
	@scripts/install-newer-node tests/fixtures/e2b
	@scripts/install-pip $(dir $(wildcard tests/fixtures/*/requirements.txt))
	@scripts/build-go $(dir $(wildcard tests/fixtures/*/go.mod))
	@scripts/build-rust $(dir $(wildcard tests/fixtures/*/Cargo.lock))

test: all npm python fixtures
	@cd bindings/node && node_modules/.bin/tsc -p test
	ctest --test-dir $(BUILD) --output-on-failure -j $(TEST_JOBS) $(CTEST_FLAGS)

test-differences: all
	@scripts/install-packages test differences
	HUTCH_TEST_BUILD=$(abspath $(BUILD)) tests/differences/run

test-dockerfiles: all
	@scripts/install-packages test
	HUTCH_TEST_ALL=1 ctest --test-dir $(BUILD) --output-on-failure -R '^cli/(dockerfiles|export)$$'

test-faults: all
	@scripts/install-packages test
	for kind in root delegated bare; do \
	    HUTCH_TEST_BUILD=$(abspath $(BUILD)) HUTCH_TEST_FAULTS=all tests/faults/run $$kind -sv || exit; \
	done

# 200 clients of each of the server's dialects, for a minute.
test-load: all fixtures
	HUTCH_TEST_BUILD=$(abspath $(BUILD)) HUTCH_TEST_LOAD_SECONDS=60 tests/support/with-loopback \
	    /usr/bin/python3 -B -m pytest -q -p no:cacheprovider -k 200_clients \
	    tests/cli/test_serve.py tests/cli/test_e2b.py

# `pip install` of the checkout, and of its last commit by a git URL, which builds from nothing.
test-pip: all node python fixtures
	HUTCH_TEST_PIP=yes ctest --test-dir $(BUILD) --output-on-failure -R '^cli/python_install$$'

# Inspect AI's slow checks too, and its own tools in a Debian image.
test-inspect: all node python fixtures
	tests/support/debian-image
	HUTCH_TEST_INSPECT=all ctest --test-dir $(BUILD) --output-on-failure -R '^cli/net_inspect$$'

# The guest must run in an image, so with a sanitized BUILD name a plain one as GUEST_BUILD.
test-cluster: all node
	@scripts/install-packages test
	@scripts/install-npm tests/fixtures/boxd
	HUTCH_TEST_BUILD=$(abspath $(BUILD)) HUTCH_TEST_GUEST_BUILD=$(or $(GUEST_BUILD),$(BUILD)) \
	    tests/support/with-cluster tests/cluster/run || test $$? = 77

# The library and the programs that have threads are sanitized. The rest are those of BUILD.
test-threads: all node fixtures
	@cd bindings/node && node_modules/.bin/tsc -p test
	cmake -S . -B $(BUILD)-threads -G Ninja -DHUTCH_SANITIZE=thread
	cmake --build $(BUILD)-threads --target hutch hutch-main hutch-engine \
	    programs-runtime unit-host api-conformance $(subst /,-,$(filter api/%,$(THREAD_SUITES)))
	cp $(addprefix $(BUILD)/bin/hutch-,keeper guest tether image injector) $(BUILD)-threads/bin
	TSAN_OPTIONS=halt_on_error=1 ctest --test-dir $(BUILD)-threads --output-on-failure -j $(JOBS) \
	    -R "^(unit/host|api/conformance:boxd|$$(echo $(THREAD_SUITES) | tr ' ' '|'))$$"

test-vm: all
	@scripts/install-packages vm
	HUTCH_TEST_BUILD=$(BUILD) tests/vm/run --user root -- true # makes the image, once
	HUTCH_TEST_BUILD=$(BUILD) $(MAKE) --jobs $(JOBS) --keep-going --output-sync $(VM_STEPS)

vm-root vm-tester:
	tests/vm/run --user $(@:vm-%=%)

vm-network:
	tests/vm/run --network

vm-power:
	tests/vm/power_cut.py

bench: all node python
	@scripts/install-packages bench
	@bench/run $(BUILD) $(ROWS)

bench-vm: all
	@scripts/install-packages vm
	@HUTCH_TEST_BUILD=$(BUILD) tests/vm/run --user tester -- bench/run $(abspath $(BUILD)) systemd

bench-scale: all
	@bench/scale/run $(BUILD) $(PARTS)

fuzz:
	@scripts/install-packages build fuzz
	scripts/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

lint: all node python
	@scripts/install-packages lint
	@scripts/install-npm scripts/eslint
	@scripts/install-pip scripts/ruff scripts/mypy tests/fixtures/inspect
	scripts/lint $(BUILD)

format:
	git ls-files -co --exclude-standard '*.c' '*.h' | xargs clang-format -i

clean:
	rm -rf $(BUILD)
