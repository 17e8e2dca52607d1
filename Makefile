# Each command sets up the virtual environment that it needs. Only Python and make are required.
PYTHON ?= python3

# Many tests start a new Python, which would compile all sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: race test test-slow test-models lint suite gpu

.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
.PRECIOUS: .venv-%/ready

# These two variables pin NumPy to a slower kernel, which would flatter us.
FAIR = env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE
BENCHMARK = $(FAIR) .venv-peers/bin/python -m benchmarks

race: .venv-bench/ready
	$(FAIR) .venv-bench/bin/tedsl bench matmul

test: .venv-test/ready
	.venv-test/bin/python -m pytest -q -n auto

test-slow: .venv-test/ready
	.venv-test/bin/python -m pytest -q -m slow

test-models: .venv-peers/ready
	.venv-peers/bin/python -m pytest -q -m download

lint: .venv-lint/ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports

suite: .venv-peers/ready
	$(BENCHMARK).suite
	$(BENCHMARK).drafts --json build/drafts.json
	$(BENCHMARK).fields --json build/fields.json
	$(BENCHMARK).numpy_syntax --json build/numpy_syntax.json
	$(BENCHMARK).chart build/speed.svg
	$(BENCHMARK).ranking --quick
	-$(BENCHMARK).cliffs --quick

# It needs an NVIDIA GPU, and looks for one before it installs PyTorch.
gpu: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.gpu --find
	$(MAKE) .venv-peers/ready
	TEDSL_TEST_GPU=real .venv-peers/bin/python -m pytest -q -m "not download" tests/gpu
	.venv-peers/bin/python -m benchmarks.gpu
