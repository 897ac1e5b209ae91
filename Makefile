# `make help` lists the targets.
BUILD ?= build
JOBS ?= $(shell nproc)
VENV := .venv
HOLDALL := $(BUILD)/bin/holdall
# The FBGEMM release, with its PyTorch and TorchRec, that requirements/ pins.
FBGEMM ?= 1.9
benchmark benchmark-sweep benchmark-whole-job: FBGEMM = 1.8
FUZZ_SECONDS ?= 300
LATEST ?= 80
BUNDLE := gpu-bundle/bundle.tar.xz
# For gpu-check: one that has PyTorch.
PYTHON ?= python3

BUILD_PACKAGES := g++ cmake ninja-build ccache zlib1g-dev libhwy-dev libcli11-dev \
	libtomlplusplus-dev nlohmann-json3-dev libfmt-dev libspdlog-dev libfast-float-dev libxxhash-dev \
	pkg-config libssl-dev libsimdjson-dev libboost-dev libzstd-dev libarchive-dev libutf8proc-dev libhnswlib-dev
# Optional: the engines of process groups, gRPC and OpenCL.
ENGINE_PACKAGES := libgloo-dev libopenmpi-dev openmpi-bin libgrpc++-dev libprotobuf-dev \
	protobuf-compiler protobuf-compiler-grpc ocl-icd-opencl-dev
BUILD_PACKAGES += $(ENGINE_PACKAGES)
TEST_PACKAGES := libgtest-dev libgmock-dev curl iproute2 openssl pocl-opencl-icd
PYTHON_PACKAGES := python3-dev python3-venv
# What a build on a machine without a network needs, but for the compilers.
LIBRARY_PACKAGES := $(filter-out $(ENGINE_PACKAGES),$(filter %-dev,$(BUILD_PACKAGES) $(TEST_PACKAGES)))
BUNDLE_PACKAGES := $(LIBRARY_PACKAGES) libgloo-dev ocl-icd-opencl-dev opencl-c-headers pkgconf-bin
LINT_PACKAGES := clang-format-19 clang-tidy-22 libomp-22-dev git

CMAKE_OPTIONS = $$(command -v ccache >/dev/null && echo -DCMAKE_CXX_COMPILER_LAUNCHER=ccache) $(CMAKE_FLAGS)
# With relative paths, and a folder as deep as the main one, the wheel's build finds its objects in ccache.
export CCACHE_BASEDIR ?= $(CURDIR)
# Without bytecode, each process of a test spends ten seconds compiling PyTorch.
unexport PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX ?= $(abspath $(BUILD))/pycache
WHEEL_BUILD := $(BUILD)-wheel
CONFIGURE = cmake -S . -G Ninja --log-level=WARNING -DCMAKE_EXPORT_COMPILE_COMMANDS=ON $(CMAKE_OPTIONS)
CTEST = ctest --output-on-failure --no-tests=error --parallel $(JOBS) --test-dir
CXX_FILES = git ls-files --cached --others --exclude-standard '*.h' '*.cpp' '*.cl' '*.cu'

.PHONY: help packages build command demo python dist check-installs docs test test-launchers test-packages lint-packages test-build benchmark benchmark-ranks \
	benchmark-sweep benchmark-whole-job benchmark-services benchmark-long-runs \
	benchmark-open-tables benchmark-recommenders benchmark-trees benchmark-shared-cores gpu-bundle gpu-check sanitize sanitize-build \
	sanitize-threads sanitize-threads-build fuzz tidy check-includes lint format clean
.NOTPARALLEL:
.DEFAULT_GOAL := build

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 24

packages: ## Install the Debian packages that `pip install .` needs
	@scripts/install-packages $(BUILD_PACKAGES) $(PYTHON_PACKAGES)

build: ## Build the command as build/bin/holdall, with its plug-ins
	@scripts/install-packages $(BUILD_PACKAGES)
	@$(CONFIGURE) -B $(BUILD)
	@cmake --build $(BUILD) --parallel $(JOBS) --target holdall holdall_plugins

command:
	@scripts/install-packages $(filter-out $(ENGINE_PACKAGES),$(BUILD_PACKAGES))
	@$(CONFIGURE) -B $(BUILD)
	@cmake --build $(BUILD) --parallel $(JOBS) --target holdall

# DATA and ARGS go through the environment, so that the shell runs no part of them.
demo: export DEMO_DATA := $(value DATA)
demo: export DEMO_ARGS := $(value ARGS)
demo: $(if $(findstring device,$(value ARGS)),build,command) ## Recommend from a synthetic log, or train on DATA=file (with ARGS='--user ... --item ...' or '--label ...')
	@scripts/demo $(HOLDALL) $(BUILD)/demo

# Naming the compiler as CMake does lets ccache reuse the objects of `make build`.
FOR_PIP = CXX=$${CXX:-c++} CMAKE_ARGS="$(CMAKE_OPTIONS)"
python: packages $(VENV)/installed ## Install the Python package in .venv
	$(FOR_PIP) $(VENV)/bin/pip install --quiet --disable-pip-version-check \
		--no-deps --no-build-isolation --force-reinstall --config-settings=build-dir=$(WHEEL_BUILD) .

dist: packages $(VENV)/installed ## Build the source distribution, and a wheel with its libraries, in dist/
	@$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement requirements/release.txt
	rm -rf dist
	$(VENV)/bin/python -m build --sdist --no-isolation --outdir dist
	$(FOR_PIP) $(VENV)/bin/python scripts/build_wheel.py $(WHEEL_BUILD) dist

check-installs: build dist ## Install in every way that a user can, and test the operator on emulated Arm
	@scripts/install-packages git g++-aarch64-linux-gnu qemu-user
	scripts/arm-libraries $(BUILD)/arm/root $(LIBRARY_PACKAGES) libstdc++-12-dev
	BUILD=$(BUILD) $(VENV)/bin/pytest --verbose tests/installs/install_checks.py

docs: python ## Build the manual and the API reference in build/docs
	@scripts/install-peers $(VENV) $(FBGEMM)
	$(VENV)/bin/python -m sphinx -qWE -c docs/site . $(BUILD)/docs

test-packages: packages
	@scripts/install-packages $(TEST_PACKAGES)

lint-packages:
	@scripts/install-packages $(LINT_PACKAGES)

test-build: test-packages $(VENV)/installed
	@$(CONFIGURE) -B $(BUILD) -DHOLDALL_BUILD_TESTS=ON -DHOLDALL_BUILD_PYTHON=ON \
		-DPython_EXECUTABLE=$(abspath $(VENV))/bin/python

test: test-build ## Run the C++ tests, then those of the command and the installed Python package
	@scripts/install-peers $(VENV) $(FBGEMM) & cmake --build $(BUILD) --parallel $(JOBS) && wait
	$(CTEST) $(BUILD)
	@$(MAKE) --no-print-directory python
	@scripts/install-peers $(VENV) $(FBGEMM)
	$(VENV)/bin/pytest --holdall=$(HOLDALL)

test-launchers: build python ## Install Slurm and MPICH, and test under both; it needs root
	@scripts/install-packages slurmctld slurmd slurm-client mpich
	@scripts/install-peers $(VENV) $(FBGEMM)
	$(VENV)/bin/pytest --holdall=$(HOLDALL) tests/jobs/test_slurm.py tests/jobs/test_launch.py

benchmark: export BENCHMARK_ARGS := $(value ARGS)
benchmark: python ## Time the operator beside FBGEMM, PyTorch and TorchRec; ARGS=--help lists the options
	@scripts/install-peers $(VENV) $(FBGEMM)
	@printf '%s\n' "$$BENCHMARK_ARGS" | xargs $(VENV)/bin/python -m benchmarks.peers

benchmark-sweep: export BENCHMARK_ARGS := $(value ARGS)
benchmark-sweep: python ## Time the operator beside FBGEMM over widths, bags, batches, tables and poolings
	@scripts/install-peers $(VENV) $(FBGEMM)
	@printf '%s\n' "$$BENCHMARK_ARGS" | xargs $(VENV)/bin/python -m benchmarks.sweep

benchmark-whole-job: export BENCHMARK_ARGS := $(value ARGS)
benchmark-whole-job: build python ## Time training beside PyTorch with FBGEMM, and Vowpal Wabbit
	@scripts/install-peers $(VENV) $(FBGEMM)
	@$(VENV)/bin/pip install --quiet --disable-pip-version-check vowpalwabbit==9.11.9
	@printf '%s\n' "$$BENCHMARK_ARGS" | xargs $(VENV)/bin/python -m benchmarks.whole_job $(HOLDALL)

benchmark-ranks: export BENCHMARK_ARGS := $(value ARGS)
benchmark-ranks: test-build python ## Measure messages, and the speed and memory of sharded training
	@cmake --build $(BUILD) --parallel $(JOBS) --target holdall holdall_plugins bandwidth
	@scripts/install-packages strace
	@scripts/install-peers $(VENV) $(FBGEMM)
	@printf '%s\n' "$$BENCHMARK_ARGS" | xargs $(VENV)/bin/python -m benchmarks.ranks $(BUILD)/bin

benchmark-services: export BENCHMARK_ARGS := $(value ARGS)
benchmark-services: build python ## Measure RPC, parameter servers and serving
	@scripts/install-peers $(VENV) $(FBGEMM)
	@printf '%s\n' "$$BENCHMARK_ARGS" | xargs $(VENV)/bin/python -m benchmarks.services $(HOLDALL)

benchmark-long-runs: export BENCHMARK_ARGS := $(value ARGS)
benchmark-long-runs: build python ## Measure large files, checkpoints, and resuming after kills
	@printf '%s\n' "$$BENCHMARK_ARGS" | xargs $(VENV)/bin/python -m benchmarks.long_runs $(HOLDALL)

benchmark-recommenders: export BENCHMARK_ARGS := $(value ARGS)
benchmark-recommenders: build python ## Time recommenders beside implicit and Faiss (ARGS='--gowalla FOLDER')
	@$(VENV)/bin/python -m pip --disable-pip-version-check install --quiet --requirement requirements/recommenders.txt
	@printf '%s\n' "$$BENCHMARK_ARGS" | xargs $(VENV)/bin/python -m benchmarks.recommenders $(HOLDALL)

benchmark-trees: export BENCHMARK_ARGS := $(value ARGS)
benchmark-trees: python ## Compare quality and time with CatBoost and LightGBM (ARGS='FOLDER')
	@$(VENV)/bin/python -m pip --disable-pip-version-check install --quiet --requirement requirements/trees.txt
	@printf '%s\n' "$$BENCHMARK_ARGS" | xargs $(VENV)/bin/python -m benchmarks.trees

benchmark-open-tables: export BENCHMARK_ARGS := $(value ARGS)
benchmark-open-tables: python ## Time open vocabularies beside fixed tables
	@scripts/install-peers $(VENV) $(FBGEMM)
	@printf '%s\n' "$$BENCHMARK_ARGS" | xargs $(VENV)/bin/python -m benchmarks.open_tables

benchmark-shared-cores: export BENCHMARK_ARGS := $(value ARGS)
benchmark-shared-cores: build ## Measure what the default threads cost when jobs share cores
	@printf '%s\n' "$$BENCHMARK_ARGS" | xargs python3 -m benchmarks.shared_cores $(HOLDALL)

# libboost-dev holds no files, and only depends on a package with the release in its name.
BOOST_PACKAGE = $$(dpkg-query --search /usr/include/boost/version.hpp | cut -d: -f1)
gpu-bundle: $(VENV)/installed ## Pack what gpu-check needs in gpu-bundle/
	@scripts/install-packages $(BUNDLE_PACKAGES)
	@$(VENV)/bin/python scripts/gpu_bundle.py $(BUNDLE) $(BUNDLE_PACKAGES) $(BOOST_PACKAGE)

gpu-check: ## On a GPU machine, with no network: build, run the GPU tests, and benchmark
	@$(PYTHON) scripts/gpu_check.py $(BUNDLE) $(BUILD)/gpu-check

# -Og compiles in two thirds of the time of -O1, and checks as calls save another tenth. -Og cannot inline
# what xxHash insists on.
SANITIZE_FLAGS := -Og -g1 --param=asan-instrumentation-with-call-threshold=0 -DXXH_NO_INLINE_HINTS=1
sanitize-build:
	@scripts/install-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)
	@$(CONFIGURE) -B $(BUILD)/sanitize -DHOLDALL_BUILD_TESTS=ON -DHOLDALL_SANITIZE=ON \
		-DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="$$CXXFLAGS $(SANITIZE_FLAGS)"
	@cmake --build $(BUILD)/sanitize --parallel $(JOBS)

# Together they reach the command's saving, resuming, ranks and parameter servers, and all of the HTTP server.
SANITIZED_TESTS := $(addprefix tests/cli/test_,saved_models.py export.py serve.py serve_http.py serve_slow_clients.py) \
	$(addprefix tests/jobs/test_,folders.py nightly.py init_from.py checkpoints.py servers.py)
sanitize: sanitize-build python ## Test the library, the command and the server under the address and undefined-behaviour sanitizers
	$(CTEST) $(BUILD)/sanitize
	ASAN_OPTIONS=exitcode=99 UBSAN_OPTIONS=exitcode=99 $(VENV)/bin/pytest --holdall=$(BUILD)/sanitize/bin/holdall \
		--no-grpc -k 'not (grpc or frappe or example or killed_again or a_loss_is_named)' $(SANITIZED_TESTS)

# OpenMP's library hides its locks from this sanitizer, so each process computes on one thread.
THREADED_TESTS := $(addsuffix _test,distributed rpc sharding)
sanitize-threads-build:
	@scripts/install-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)
	@$(CONFIGURE) -B $(BUILD)/sanitize-threads -DHOLDALL_BUILD_TESTS=ON -DHOLDALL_SANITIZE=thread \
		-DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="$$CXXFLAGS -Og -g1 -DXXH_NO_INLINE_HINTS=1"
	@cmake --build $(BUILD)/sanitize-threads --parallel $(JOBS) --target holdall holdall_plugins $(THREADED_TESTS)

sanitize-threads: export OMP_NUM_THREADS := 1
sanitize-threads: export TSAN_OPTIONS := halt_on_error=1 exitcode=99 suppressions=$(CURDIR)/tests/thread_sanitizer.supp
sanitize-threads: sanitize-threads-build python ## Test groups, RPC, parameter servers and the HTTP server under the thread sanitizer
	for test in $(THREADED_TESTS); do $(BUILD)/sanitize-threads/bin/$$test --gtest_brief=1 || exit; done
	$(VENV)/bin/pytest --holdall=$(BUILD)/sanitize-threads/bin/holdall --no-grpc \
		-k 'not (grpc or frappe or example or a_loss_is_named or a_signal or while_they_read)' \
		tests/jobs/test_servers.py tests/cli/test_serve.py tests/cli/test_serve_parts.py

fuzz: ## Fuzz the readers of files, requests and models for FUZZ_SECONDS
	@scripts/install-packages $(BUILD_PACKAGES) $(TEST_PACKAGES) clang-22 libclang-rt-22-dev libomp-22-dev
	@$(CONFIGURE) -B $(BUILD)/fuzz -DHOLDALL_BUILD_TESTS=ON -DHOLDALL_BUILD_CLI=OFF -DHOLDALL_SANITIZE=ON \
		-DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_COMPILER=clang++-22 -DCMAKE_CXX_SCAN_FOR_MODULES=OFF \
		-DCMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=fuzzer-no-link -DHWY_COMPILE_ONLY_STATIC"
	@cmake --build $(BUILD)/fuzz --parallel $(JOBS) --target fuzzer
	@scripts/fuzz $(BUILD)/fuzz $(FUZZ_SECONDS)

tidy: lint-packages
	$(VENV)/bin/python scripts/check_sources.py tidy $(BUILD) --jobs $(JOBS)

check-includes: ## Compile the LATEST changed sources alone, to find missing includes; LATEST=0 takes all
	$(VENV)/bin/python scripts/check_sources.py includes $(BUILD) --jobs $(JOBS) --latest $(LATEST)

lint: lint-packages test-build ## Check formatting and includes, and run clang-tidy, ruff and mypy
	$(CXX_FILES) | xargs clang-format-19 --dry-run --Werror
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/ruff check .
	@scripts/install-peers $(VENV) $(FBGEMM)
	@cmake --build $(BUILD) --parallel $(JOBS) --target _core_stub
	@cp $(BUILD)/python/_core.pyi python/holdall/
	$(VENV)/bin/mypy & $(MAKE) --no-print-directory tidy check-includes; tidy=$$?; wait $$! && exit $$tidy

format: lint-packages $(VENV)/installed ## Format all code
	$(CXX_FILES) | xargs clang-format-19 -i
	$(VENV)/bin/ruff format .

clean: ## Delete what was built
	rm -rf $(BUILD) $(WHEEL_BUILD)

$(VENV)/installed: requirements/dev.txt requirements/docs.txt
	@scripts/install-packages python3-venv
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet $(addprefix --requirement ,$^)
	@touch $@
