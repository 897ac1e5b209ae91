# `make help` lists the targets.
BUILD ?= build
JOBS ?= $(shell nproc)
VENV := .venv
HOLDALL := $(BUILD)/bin/holdall

BUILD_PACKAGES := g++ cmake ninja-build ccache zlib1g-dev libhwy-dev libdnnl-dev libcli11-dev \
	libtomlplusplus-dev nlohmann-json3-dev libfmt-dev libspdlog-dev libfast-float-dev libxxhash-dev
TEST_PACKAGES := libgtest-dev libgmock-dev python3-venv
LINT_PACKAGES := clang-format-19 clang-tidy-19 libomp-19-dev git

CONFIGURE = cmake -S . -G Ninja --log-level=WARNING -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
	$$(command -v ccache >/dev/null && echo -DCMAKE_CXX_COMPILER_LAUNCHER=ccache) $(CMAKE_FLAGS)
CTEST = ctest --output-on-failure --no-tests=error --parallel $(JOBS) --test-dir
CXX_FILES = git ls-files --cached --others --exclude-standard '*.h' '*.cpp'

.PHONY: help build demo test test-build sanitize lint format clean
.NOTPARALLEL:
.DEFAULT_GOAL := build

help: ## List the targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 10

build: ## Build the command as build/bin/holdall
	@scripts/install-packages $(BUILD_PACKAGES)
	@$(CONFIGURE) -B $(BUILD)
	@cmake --build $(BUILD) --parallel $(JOBS) --target holdall

# DATA and ARGS go through the environment, so that the shell runs no part of them.
demo: export DEMO_DATA := $(value DATA)
demo: export DEMO_ARGS := $(value ARGS)
demo: build ## Train on a synthetic click log, or on DATA=file (with ARGS='--label ...' if it needs any)
	@scripts/demo $(HOLDALL) $(BUILD)/demo

test-build:
	@scripts/install-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)
	@$(CONFIGURE) -B $(BUILD) -DHOLDALL_BUILD_TESTS=ON

test: test-build $(VENV)/installed ## Run the C++ tests and the command's tests
	@cmake --build $(BUILD) --parallel $(JOBS)
	$(CTEST) $(BUILD)
	$(VENV)/bin/pytest tests/cli --holdall=$(HOLDALL)

sanitize: ## Run the C++ tests under the address and undefined-behaviour sanitizers
	@scripts/install-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)
	@$(CONFIGURE) -B $(BUILD)/sanitize -DHOLDALL_BUILD_TESTS=ON -DHOLDALL_BUILD_CLI=OFF -DHOLDALL_SANITIZE=ON \
		-DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="-O1 -g1"
	@cmake --build $(BUILD)/sanitize --parallel $(JOBS)
	$(CTEST) $(BUILD)/sanitize

lint: test-build $(VENV)/installed ## Check formatting, and run clang-tidy, ruff and mypy
	@scripts/install-packages $(LINT_PACKAGES)
	$(CXX_FILES) | xargs clang-format-19 --dry-run --Werror
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/ruff check .
	$(VENV)/bin/mypy
	$(VENV)/bin/python scripts/tidy.py $(BUILD) --jobs $(JOBS)

format: $(VENV)/installed ## Format all code
	@scripts/install-packages $(LINT_PACKAGES)
	$(CXX_FILES) | xargs clang-format-19 -i
	$(VENV)/bin/ruff format .

clean: ## Delete what was built
	rm -rf $(BUILD)

$(VENV)/installed: requirements-dev.txt
	@scripts/install-packages python3-venv
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	@touch $@
