# `make help` lists the targets.

PYTHON ?= python3
# The dependency group in pyproject.toml that `make setup` installs.
GROUP ?= dev
# `make gpu-kit` builds a wheel for this Python, which also serves every later one.
KIT_PYTHON ?= python3.12

# One spelling of the compiler lets ccache share objects between the wheel and the tests.
export CXX

BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
PACKAGES := $(shell grep -v '^\#' apt-packages.txt)
# Folders are listed too, so that adding or removing a file counts as a change.
SOURCES := CMakeLists.txt pyproject.toml $(shell find cmake include src python -name __pycache__ -prune -o -print)
CPP_FILES := $(shell find include src python tests examples bench -name '*.cpp' -o -name '*.[ch]' -o -name '*.cuh')
FORMATTED := $(CPP_FILES) $(wildcard src/inspect/page/*.js)

.PHONY: help packages setup demo build aarch64 test test-cuda test-gpu gpu-kit sanitize soak fuzz \
  lint format race bench bench-gpu coverage wheel test-wheel clean
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 11

packages: ## Install the Debian packages that are missing
	@missing=$$(for name in $(PACKAGES); do \
	  dpkg-query -W -f '$${Status}' $$name 2>/dev/null | grep -q 'ok installed' || echo $$name; done); \
	if [ -n "$$missing" ]; then $(SUDO) apt-get update -qq && $(SUDO) env DEBIAN_FRONTEND=noninteractive \
	  apt-get install -y -qq --no-install-recommends $$missing; fi

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/group-%: pyproject.toml | $(BIN)/uv
	$(INSTALL) --group build --group $*
	@touch $@

.venv/project: $(SOURCES) | .venv/group-$(GROUP)
	@echo "Building Supple; the first time takes a few minutes."
	$(INSTALL) --no-build-isolation --reinstall-package supple --editable .
	@touch $@

setup: packages .venv/group-$(GROUP) .venv/project ## Install packages, and build Supple into .venv

demo: ## Rank sentences with MiniLM, beside ONNX Runtime; needs no torch
	@$(MAKE) --no-print-directory setup GROUP=demo
	$(BIN)/python examples/rank_sentences.py

build: packages ## Build the C++ library, command and tests in build/release
	cmake --preset release --log-level=WARNING
	cmake --build --preset release

aarch64: packages ## Cross-build the runtime in build/aarch64
	cmake --preset aarch64 --log-level=WARNING
	cmake --build --preset aarch64

test: setup build aarch64 ## Run the C++ and Python tests
	ctest --preset release --parallel $$(nproc)
	$(BIN)/pytest -q --numprocesses $$(nproc) --dist loadfile

test-cuda: setup build ## Without a GPU, compile all the CUDA kernels and have the real cuDNN plan
	for gpu in sm_80 sm_90; do export SUPPLE_TEST_DNN=$$gpu; \
	  SUPPLE_TEST_GPU=emulated $(BIN)/pytest -q --numprocesses $$(nproc) tests/gpu \
	    $$(test $$gpu = sm_90 || echo -k libraries) && \
	  ctest --preset release --parallel $$(nproc) --tests-regex Gpu || exit; done
	$(BIN)/python tests/gpu/compile_race.py

gpu-kit: setup build ## Build in build/gpu-kit all that tests/gpu/run.py needs on a machine with a GPU
	rm -rf build/gpu-kit
	$(BIN)/uv build --quiet --wheel --python $(KIT_PYTHON) --no-create-gitignore --out-dir build/gpu-kit \
	  --config-setting 'build-dir=build/kit-{cache_tag}'
	cp build/release/supple_tests build/release/libsupple_runtime.so* build/gpu-kit
	strip build/gpu-kit/supple_tests
	@du -sh build/gpu-kit

test-gpu: KIT_PYTHON = $(BIN)/python
test-gpu: gpu-kit ## On a real GPU, run the CUDA tests, compute-sanitizer and the race
	$(BIN)/python tests/gpu/run.py build/gpu-results --minutes 60

sanitize: setup ## Run the C++ tests under ASan and UBSan, and the threaded ones under TSan
	cmake --preset sanitize --log-level=WARNING
	cmake --build --preset sanitize
	ctest --preset sanitize --parallel $$(nproc)
	cmake --preset races --log-level=WARNING
	cmake --build --preset races
	ctest --preset races --parallel $$(nproc)

soak: build ## Make 100,000 calls over 10,000 shapes from 8 threads
	SUPPLE_TEST_SEEDS=10000 build/release/supple_tests --gtest_filter='Soak.*'

fuzz: setup ## Fuzz each reader for ten minutes
	cmake --preset fuzz --log-level=WARNING
	cmake --build --preset fuzz
	$(BIN)/python tests/fuzz/run.py

lint: setup build ## Check the layers, and run clang-format, clang-tidy, ruff and mypy
	$(BIN)/python tools/check_layers.py
	@clang-format-19 --dry-run --Werror $(FORMATTED)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/python tools/run_clang_tidy.py

format: setup ## Reformat all code
	@clang-format-19 -i $(FORMATTED)
	$(BIN)/ruff check --quiet --select I --fix .
	$(BIN)/ruff format .

race: setup ## Race the peers on every workload, and draw the README's chart; takes about an hour
	$(BIN)/python bench/race.py --json build/race.json
	$(BIN)/python bench/chart.py build/race.json docs/speed.svg

bench: build race ## Run the race, and measure cold start, memory and kernels; takes about 90 minutes
	$(BIN)/python bench/race.py --workloads bench/ragged.py
	$(BIN)/python bench/quantised.py
	$(BIN)/python bench/half.py
	$(INSTALL) ctranslate2
	bash bench/build_llama.sh
	$(BIN)/python bench/generate.py
	$(BIN)/python bench/long_text.py
	bench/fetch.sh
	$(BIN)/python bench/real.py
	$(BIN)/python bench/published_model.py
	$(BIN)/python bench/cold_start.py
	$(BIN)/python bench/roofline.py
	$(BIN)/python bench/finetune.py
	$(BIN)/python bench/dynamo_floor.py
	$(BIN)/python bench/real_models.py
	$(BIN)/python bench/scaling.py
	$(BIN)/python bench/growth.py
	$(BIN)/python bench/optimisers.py

bench-gpu: setup ## Measure speed on a GPU beside eager and Inductor
	$(BIN)/python bench/gpu.py

coverage: setup ## Run ONNX's node tests and PyTorch's OpInfo database, and write the coverage pages
	$(BIN)/python tests/python/onnx_nodes.py --write
	$(BIN)/python tests/python/opinfo.py --write
	$(BIN)/python tests/python/opinfo.py --dtypes all --samples 2

wheel: setup ## Build a self-contained wheel in dist/
	rm -rf build/unrepaired dist
	$(BIN)/uv build --wheel --no-build-isolation --python $(BIN)/python --out-dir build/unrepaired
	$(BIN)/auditwheel repair --patcher none --wheel-dir dist build/unrepaired/*.whl

test-wheel: wheel ## Try that wheel in a minimal Debian root
	$(SUDO) tests/slim/run.sh dist/*.whl

clean: ## Remove all that was built
	rm -rf build dist .venv
