PYTHON ?= python3
BIN := .venv/bin
EXTRAS := timm,transformers,onnx,parquet,tensorboard,joblib,submitit,optuna,bench,dev

.PHONY: run test lint figures bench

run: .venv/.runtime
	$(BIN)/riskrun train objective=cvar alpha=0.05 $(ARGS)

# Many tests start a process, which would compile riskrun anew where Python may not cache it.
test: .venv/.extras
	$(BIN)/python -m compileall -q riskrun
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/.extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

figures: .venv/.runtime
	$(BIN)/riskrun figures $(ARGS)

# DATA is a folder with the real data that docs/development.md lists.
bench: .venv/.extras
	for name in risks training memory assess coverage promises folds reading predict; do \
		$(BIN)/python scripts/bench_$$name.py || exit; done
	$(if $(DATA),,@echo "Set DATA=DIR to run the benchmarks on real data too.")
	for name in $(if $(DATA),tables exact objectives estimators control search text speed loops monitor); do \
		$(BIN)/python scripts/bench_$$name.py "$(DATA)" || exit; done
	$(if $(DATA),$(BIN)/python scripts/bench_export.py "$(DATA)" outputs/bench_export)
	for part in coverage speed; do $(BIN)/python scripts/bench_explain.py $$part || exit; done
	$(if $(DATA),$(BIN)/python scripts/bench_explain.py planted "$(DATA)/adult.csv")

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.extras: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[$(EXTRAS)]'
	touch $@ .venv/.runtime
