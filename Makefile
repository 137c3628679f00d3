PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PACKAGES := classad config protocol daemons client
MYPY := "$(BIN)/mypy" --strict $(PACKAGES:%=-p pycondor.%)
INSTALL := "$(BIN)/python" -m pip install --quiet --no-cache-dir --editable
# A worker takes whole files, whose tests share pools. There are more workers than cores, as many tests wait.
PYTEST := "$(BIN)/pytest" -q -rsfE --dist loadfile --no-loadscope-reorder

# The tests start hundreds of interpreters, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-system test-all lint fuzz bench chaos glidein clean

demo: .venv/installed
	PATH="$(BIN):$$PATH" sh examples/demo.sh

# The quick tests. They need no root and no system package, so a skip is a failure.
test: .venv/test-installed
	@"$(BIN)/python" -m compileall -q $(PACKAGES)
	$(PYTEST) -n 4 --no-skips --ignore tests/system $(PYTEST_ARGS)

# The slow tests, and those that need root or a system package. What the machine cannot run is skipped.
test-system: .venv/dev-installed
	@tests/system/windows/wine try-install
	@tests/system/containers/apptainer try-install
	@tests/system/standard/criu try-install
	@tests/system/networks/mpis try-install
	@"$(BIN)/python" -m compileall -q $(PACKAGES)
	$(PYTEST) -n 6 tests/system $(PYTEST_ARGS)

# Also what CI has no time for: the files named slow_*.py, which set up what they need.
test-all: test test-system
	$(PYTEST) $(shell find tests/system -name 'slow_*.py') $(PYTEST_ARGS)

# mypy and the import rules need to see the source folders inside one named pycondor.
lint: .venv/dev-installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	mkdir -p .venv/linked/pycondor
	for package in $(PACKAGES); do ln -sfn "$(CURDIR)/$$package" .venv/linked/pycondor/$$package; done
	cd .venv/linked && $(MYPY) --platform linux --exclude '/host/windows'
	cd .venv/linked && $(MYPY) --platform win32 --exclude '/host/linux' --cache-dir .mypy_cache_win32
	cd .venv/linked && "$(BIN)/lint-imports" --no-cache "$(CURDIR)/pyproject.toml"

fuzz: .venv/fuzz-installed
	"$(BIN)/python" -m tests.fuzz.run $(FUZZ_ARGS)

bench: .venv/dev-installed
	"$(BIN)/python" -m bench.peers $(BENCH_ARGS)
	"$(BIN)/python" -m bench.executors
	"$(BIN)/python" bench/parallel.py
	"$(BIN)/python" bench/reasons.py
	"$(BIN)/python" bench/busy_schedd.py
	"$(BIN)/python" bench/sweeps.py $(SWEEPS_ARGS)
	"$(BIN)/python" bench/web.py
	"$(BIN)/python" bench/growth.py $(GROWTH_ARGS)
	"$(BIN)/python" bench/scale.py $(SCALE_ARGS)
	"$(BIN)/python" bench/distance.py
	"$(BIN)/python" bench/relay.py $(RELAY_ARGS)
	@tests/system/windows/wine try-install
	[ -n "$$(tests/system/windows/wine why-not)" ] || "$(BIN)/python" bench/windows.py

chaos: .venv/installed
	"$(BIN)/python" bench/chaos.py $(CHAOS_ARGS)

glidein: .venv/installed
	bench/testbed install
	"$(BIN)/python" bench/glidein.py $(GLIDEIN_ARGS)

clean:
	rm -rf .venv build dist *.egg-info

.venv/made:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "pycondor needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	touch $@

.venv/installed: pyproject.toml | .venv/made
	$(INSTALL) .
	touch $@

.venv/test-installed: pyproject.toml | .venv/made
	$(INSTALL) '.[test]'
	touch $@ .venv/installed

.venv/dev-installed: pyproject.toml | .venv/made
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed .venv/test-installed

.venv/fuzz-installed: pyproject.toml | .venv/made
	$(INSTALL) '.[fuzz]'
	touch $@
