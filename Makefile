# Every target installs what it needs into .venv first, and no more.
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

# uv finds or downloads the interpreter of .python-version. Without a uv on the path, any Python installs one.
PYTHON ?= python3
LOCAL_UV := .cache/uv/bin/uv
UV := $(or $(shell command -v uv),$(LOCAL_UV))
UV_INSTALLED := $(filter $(LOCAL_UV),$(UV))
# Wheels only: a library without one fails at once, instead of compiling for minutes.
INSTALL_WHEELS := "$(UV)" pip install --quiet --only-binary :all: --constraint constraints.txt

# A stamp file for each list in requirements/ that has been installed.
stamps = .venv/vista.stamp $(patsubst %,.venv/%.stamp,$(1))
EVERYTHING := $(call stamps,clustering video experiments paper staging lab tests)
# The real footage and test weights, if they are beside the checkout. Tests that need them skip otherwise.
SHARED := $(wildcard ../shared/tools/make-test-models)
TEST_MODELS := $(CURDIR)/.cache/models
OTIO_ENVIRONMENT := $(CURDIR)/.cache/otio

.NOTPARALLEL:
.PHONY: install table1 reproduce lab export docs site lint test test-all test-models constraints

# Outside the checkout, since pyenv's python3 fails beside a .python-version that it has not installed.
$(LOCAL_UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.cache/uv"
	.cache/uv/bin/python -m pip install --quiet --only-binary :all: --constraint constraints.txt uv

# An environment with another Python version is replaced.
.venv/python.stamp: .python-version | $(UV_INSTALLED)
	"$(BIN)/python" --version 2>/dev/null | grep -qF " $$(cat $<)." || "$(UV)" venv --quiet --clear .venv
	touch $@

.venv/vista.stamp: pyproject.toml .venv/python.stamp | $(UV_INSTALLED)
	"$(UV)" pip install --quiet --python .venv --no-deps --editable .
	touch $@

.venv/%.stamp: requirements/%.txt constraints.txt .venv/python.stamp | $(UV_INSTALLED)
	$(INSTALL_WHEELS) --python .venv --requirement $<
	touch $@

# The test of the OTIO export reads it back with OpenTimelineIO, which has wheels up to Python 3.13.
.venv/otio.stamp: constraints.txt .venv/python.stamp | $(UV_INSTALLED)
	"$(UV)" venv --quiet --clear --no-project --python ">=3.9,<3.14" "$(OTIO_ENVIRONMENT)"
	$(INSTALL_WHEELS) --python "$(OTIO_ENVIRONMENT)" opentimelineio
	touch $@

# The accessibility test of the review page skips without axe-core, which needs npm.
.venv/axe.stamp: tests/package-lock.json .venv/python.stamp
	npm ci --prefix tests --silent
	touch $@

# Pin the latest releases that the lists allow, for every platform.
constraints: | $(UV_INSTALLED)
	(cat requirements/*.txt; printf '%s\n' uv opentimelineio) | "$(UV)" pip compile - --quiet --upgrade --universal \
	  --python-version "$$(cat .python-version)" --no-annotate --no-header --output-file constraints.txt

install: $(EVERYTHING)

table1: $(call stamps,clustering)
	@"$(BIN)/python" -c "import sys; from vista.experiments.comparison import print_table1; print_table1(sys.argv[1])" "$(DATASET)"

reproduce: $(call stamps,clustering experiments)
	"$(BIN)/vista" reproduce $(if $(DATASET),--dataset "$(DATASET)")

# The chapters link to the whole checkout. In a container the only user is often root.
lab: $(call stamps,clustering experiments lab)
	"$(BIN)/jupyter" lab $(if $(filter 0,$(shell id -u)),--allow-root) \
	  --ServerApp.root_dir=. --LabApp.app_settings_dir=binder nbs/00_intuition.ipynb

export: $(call stamps,clustering experiments lab tests)
	"$(BIN)/ruff" format --quiet nbs
	"$(BIN)/nbdev-clean"
	"$(BIN)/nbdev-export"

docs: $(call stamps,clustering experiments lab)
	"$(BIN)/python" tools/build_site.py

site: docs
	"$(BIN)/python" -m http.server --bind 127.0.0.1 --directory _docs 8000

lint: $(EVERYTHING)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/python" tools/check_export.py

# InsightFace's dependencies would bring a second OpenCV.
test-models: $(EVERYTHING)
	$(INSTALL_WHEELS) --python .venv --no-deps insightface==2.1
	$(if $(SHARED),"$(BIN)/python" $(SHARED) "$(TEST_MODELS)")

test: SELECT := -m "not slow"
test test-all: export VISTA_MODELS := $(if $(SHARED),$(TEST_MODELS),$(VISTA_MODELS))
test test-all: export OPENBLAS_NUM_THREADS := 1
test test-all: export VISTA_OTIO_PYTHON := $(OTIO_ENVIRONMENT)/bin/python
test test-all: lint test-models .venv/otio.stamp $(if $(shell command -v npm),.venv/axe.stamp)
	"$(BIN)/nbdev-test"
	"$(BIN)/pytest" --numprocesses auto --maxprocesses 4 --dist loadfile $(SELECT)
