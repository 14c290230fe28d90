PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
PYTEST := $(BIN)/python -m pytest --dist worksteal -ra
SERVERS := .scratch/servers
SUITE := .scratch/conformance
MODEL := .scratch/model
BROWSER := .scratch/browser
FETCH := .scratch/fetch
OIDC := .scratch/oidc

.PHONY: demo test test-all check bench chaos soak conformance clean

demo: .venv/.installed
	@PATH="$(CURDIR)/$(BIN):$$PATH" sh scripts/demo.sh

# Tests wait about half of their time, so two cores take four workers.
# All of tests/real is slow, and even its imports take seconds.
test: .venv/.test
	$(PYTEST) -n 4 -m 'not slow' --ignore tests/real

# The installs come first, so that a quick test that needs one is not skipped.
test-all: .venv/.dev $(SERVERS)/.installed $(MODEL)/.installed $(BROWSER)/.installed \
		$(FETCH)/.installed $(OIDC)/.installed test
	$(PYTEST) -n 3 -m slow

check: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/python scripts/find_circles.py mcpd

bench: .venv/.dev
	$(BIN)/python -m benchmarks.speed $(ARGS)

chaos soak: .venv/.installed
	$(BIN)/python -m benchmarks.$@ $(ARGS)

conformance: .venv/.dev $(SUITE)/.installed
	$(BIN)/python -m conformance $(ARGS)

clean:
	rm -rf .venv .scratch

.venv/.installed: pyproject.toml bin/mcpd
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/.test .venv/.dev: .venv/.%: .venv/.installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@

# The real servers and clients that the slow tests run. Those on node are skipped where there is none.
$(SERVERS)/.installed: Makefile | .venv/.dev
	$(UV) venv --quiet --clear --python $(BIN)/python $(SERVERS)/sdk-1.30
	$(UV) pip install --quiet --python $(SERVERS)/sdk-1.30 mcp==1.30.0 \
		mcp-server-time==2026.10.10 mcp-server-git==2026.10.10
	$(UV) venv --quiet --clear --python $(BIN)/python $(SERVERS)/fastmcp
	$(UV) pip install --quiet --python $(SERVERS)/fastmcp 'fastmcp[tasks]==4.2.8' mcp==2.4.1
	$(UV) venv --quiet --clear --python $(BIN)/python $(SERVERS)/sdk-1.10
	$(UV) pip install --quiet --python $(SERVERS)/sdk-1.10 mcp==1.10.1 'pydantic==2.11.*'
	if command -v npm >/dev/null; then npm install --silent --prefix $(SERVERS)/node \
		@modelcontextprotocol/server-everything@2026.8.31 \
		@modelcontextprotocol/server-filesystem@2026.8.31 \
		@modelcontextprotocol/server-memory@2026.8.31 @modelcontextprotocol/sdk@1.32.3; fi
	touch $@

# Playwright's server, which the tests run on the system's Chromium.
$(BROWSER)/.installed: Makefile
	mkdir -p $(BROWSER)
	if command -v npm >/dev/null; then npm install --silent --prefix $(BROWSER) @playwright/mcp@0.0.86; fi
	touch $@

# A real authorization server, for the tests of logins.
$(OIDC)/.installed: Makefile
	mkdir -p $(OIDC)
	if command -v npm >/dev/null; then npm install --silent --prefix $(OIDC) oidc-provider@8.8.1; fi
	touch $@

# The fetch server, for the tests of the sandbox's proxy.
$(FETCH)/.installed: Makefile | .venv/.dev
	$(UV) venv --quiet --clear --python $(BIN)/python $(FETCH)
	$(UV) pip install --quiet --python $(FETCH) mcp==1.30.0 mcp-server-fetch==2026.10.10
	touch $@

# The extra [search] and its model. Without the download, the tests that need them are skipped.
.venv/.search: .venv/.dev
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[search]'
	touch $@

$(MODEL)/.installed: .venv/.search
	-MCPD_HOME=$(MODEL) $(BIN)/mcpd find --setup && touch $@

# The official conformance suite, and a node that is new enough for it.
$(SUITE)/.installed: Makefile
	npm install --silent --prefix $(SUITE) @modelcontextprotocol/conformance@0.2.0-alpha.12 node@22
	touch $@
