PYTHON ?= python3
BIN := .venv/bin
EXTRAS := timm,parquet,tensorboard,joblib,submitit,bench,dev

.PHONY: run test lint figures bench

run: .venv/.runtime
	$(BIN)/riskrun train objective=cvar alpha=0.05 $(ARGS)

test: .venv/.extras
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/.extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

figures: .venv/.runtime
	$(BIN)/riskrun figures $(ARGS)

# DATA is a folder with concrete.csv, power_plant.csv and CIFAR-10.
bench: .venv/.extras
	$(BIN)/python scripts/bench_risks.py
	$(BIN)/python scripts/bench_training.py
	$(BIN)/python scripts/bench_memory.py
	$(BIN)/python scripts/bench_assess.py
	$(BIN)/python scripts/bench_reading.py
	$(if $(DATA),$(BIN)/python scripts/bench_estimators.py "$(DATA)",@echo "Set DATA=DIR to compare the estimators too.")

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.extras: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[$(EXTRAS)]'
	touch $@ .venv/.runtime
