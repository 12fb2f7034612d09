# Each target makes the environment that it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --editable

ENGINE := $(wildcard tgx/_ops/*/*.cpp tgx/_ops/*/*.h)

.PHONY: demo test sanitize lint docs bench gpu-check

demo: .venv/core
	$(BIN)/tgx demo

test: .venv/dev .venv/temporal
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# The engine's tests under AddressSanitizer and UBSan. It needs Linux, GCC and CMake.
sanitize: .venv/dev
	rm -f .venv/sanitized/*.so
	CXX=g++ cmake -S . -B .venv/sanitized -DTGX_SANITIZE=ON -DTGX_STRICT=ON
	cmake --build .venv/sanitized --parallel 2
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
	  $(BIN)/pytest -q --capture=sys --engine=$$(echo .venv/sanitized/*.so) tests/_ops/engine/test_kernels.py tests/_ops/engine/test_border.py

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(ENGINE)

docs: .venv/dev
	$(BIN)/mkdocs build --strict

bench: .venv/benchmarks .venv/temporal
	$(BIN)/python -m benchmarks

# A GPU machine brings its own torch, so this runs in the active environment. It needs '.[test]' installed.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check

# Each install compiles the engine, so the tools of development come in one.
.venv/core: EXTRAS := mesh
.venv/dev: EXTRAS := test,lint
.venv/benchmarks: EXTRAS := benchmarks
.venv/core .venv/dev .venv/benchmarks: pyproject.toml constraints.txt CMakeLists.txt $(ENGINE)
	$(PYTHON) -m venv .venv
	$(INSTALL) '.[$(EXTRAS)]'
	touch .venv/core $@

# Its own requirements would compile torch-sparse, which the three models that we run do not use.
.venv/temporal: | .venv/core
	$(BIN)/python -m pip install --no-deps 'torch-geometric-temporal>=0.56'
	touch $@
