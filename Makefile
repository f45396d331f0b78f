# Each target sets up what it needs, through the scripts in tools/.
# System packages are listed in tools/system-packages.txt, and Python's in pyproject.toml.

PYTHON_IN_VENV := .venv/bin/python

.PHONY: $(shell sed -nE 's/^([a-z0-9-]+):.*/\1/p' Makefile)
.NOTPARALLEL:
.SILENT:

help: ## List the targets. ARGS="..." goes to the program that a target runs
	sed -nE 's/^([a-z0-9-]+):.*## (.*)/\1|\2/p' Makefile | awk -F'|' '{printf "%-14s%s\n", $$1, $$2}'

demo: ## Train a small network on the GPU, or else the CPU
	tools/build.sh release headrace-train
	build/release/bin/headrace-train $(ARGS)

gpt2: ## Generate text with GPT-2, which is downloaded the first time
	tools/install-python.sh gpt2
	$(PYTHON_IN_VENV) examples/gpt2/generate.py $(ARGS)

serve: ## Answer several prompts at once with SmolLM2, which is downloaded the first time
	tools/install-python.sh serve
	$(PYTHON_IN_VENV) examples/serve/serve.py $(ARGS)

test: ## Run the C and Python tests; ARGS go to pytest
	tools/test.sh $(ARGS)

test-install: ## Install by wheel, git URL and CMake, and use each result
	tools/install-system.sh test install
	tools/install-python.sh test
	$(PYTHON_IN_VENV) -m pytest -m install $(ARGS)

test-mpi: ## Run collectives on MPICH, Open MPI 5 and the MPI 5 ABI, and between two network namespaces
	tools/test-mpi.sh $(ARGS)

test-platforms: ## Build and check on glibc 2.28, musl, aarch64 and free-threaded Python; ARGS chooses
	tools/test-platforms.sh $(ARGS)

wheel: ## Build a manylinux_2_28 wheel in dist/, audit it, and use it with no compiler
	tools/wheel.sh

test-numpy: ## Run NumPy's own tests with and without our allocator
	tools/install-python.sh test
	$(PYTHON_IN_VENV) -m pytest -m numpy_suites -s $(ARGS)

test-torch: ## Run the tests that need PyTorch or Numba (installs both)
	tools/install-system.sh test
	tools/install-python.sh test torch device
	tools/build.sh release all -DHEADRACE_BUILD_TESTS=ON
	HEADRACE_BUILD_DIR=$(CURDIR)/build/release $(PYTHON_IN_VENV) -m pytest -m torch tests/python tests/pytorch $(ARGS)

test-vendors: ## Test against other vendors' drivers, headers and samples (downloads them)
	tools/test-vendors.sh $(ARGS)

test-models: ## Compare real models with transformers and with eager PyTorch (installs PyTorch)
	tools/install-python.sh test device
	$(PYTHON_IN_VENV) -m pytest -m real_models tests/python tests/pytorch $(ARGS)

test-opinfo: ## Compare all of PyTorch's operator samples, on our device and dry, with the CPU
	tools/install-python.sh device
	$(PYTHON_IN_VENV) tests/pytorch/opinfo_sweep.py $(ARGS)
	$(PYTHON_IN_VENV) -m headrace run --dry tests/pytorch/opinfo_sweep.py $(ARGS)

test-peers: ## Compare our interfaces with MindSpore's and Paddle's (installs both)
	tools/test-peers.sh $(ARGS)

bench: ## Time Headrace against its peers (installs them, and PyTorch); ARGS chooses rows
	tools/bench.sh $(ARGS)

bench-gpt2: ## Time GPT-2 against PyTorch, and against just reading its weights (installs PyTorch)
	tools/install-python.sh gpt2 models
	$(PYTHON_IN_VENV) bench/gpt2.py $(ARGS)

bench-torch: ## Time PyTorch models against eager, Inductor and ONNX Runtime (installs them; slow)
	tools/install-python.sh vision models onnx
	$(PYTHON_IN_VENV) bench/torch_steps.py $(ARGS)

bench-device: ## Time operators on our PyTorch device, and a dry run against FakeTensorMode
	tools/install-python.sh models
	$(PYTHON_IN_VENV) bench/torch_device.py $(ARGS)

bench-serve: ## Time serving SmolLM2 against llama.cpp (builds that, which takes minutes)
	tools/install-python.sh serve gguf
	tools/build-llama.sh
	$(PYTHON_IN_VENV) bench/serving.py $(ARGS)

bench-check: ## Time GPT-2 with the checker on and off
	tools/install-python.sh gpt2
	$(PYTHON_IN_VENV) bench/check.py $(ARGS)

bench-pool: ## Measure the pool's memory on traces, and time it against four allocators
	tools/install-system.sh bench
	tools/install-python.sh
	tools/build.sh release bench-alloc -DHEADRACE_BUILD_BENCHMARKS=ON
	$(PYTHON_IN_VENV) bench/pool.py build/release/bin/bench-alloc $(ARGS)

bench-plan: ## Time the static planner against a greedy method; ARGS="FOLDER [SECONDS]"
	tools/build.sh release bench-plan -DHEADRACE_BUILD_BENCHMARKS=ON
	build/release/bin/bench-plan $(ARGS)

bench-compile: ## Time scheduling and planning training steps of growing size; ARGS="NODES..."
	tools/build.sh release bench-compile -DHEADRACE_BUILD_BENCHMARKS=ON
	build/release/bin/bench-compile $(ARGS)

bench-offload: ## Time training steps under a memory budget, on the simulated device
	tools/install-python.sh
	$(PYTHON_IN_VENV) bench/offload.py

bench-traces: ## Time reading and replaying 10 million CSV events, and opening their HTML report
	tools/install-system.sh browser
	tools/install-python.sh test
	$(PYTHON_IN_VENV) bench/traces.py $(ARGS)

bench-record: ## Time what a recording and a timeline add to each call
	tools/install-python.sh
	tools/build.sh release bench-record -DHEADRACE_BUILD_BENCHMARKS=ON
	$(PYTHON_IN_VENV) bench/record.py build/release/bin/bench-record

bench-hooks: ## Time NumPy and PyTorch on our pool, their own allocators and tcmalloc (installs PyTorch)
	tools/install-system.sh bench
	tools/install-python.sh vision
	$(PYTHON_IN_VENV) bench/hooks.py $(ARGS)

bench-run: ## Time a ResNet-18 step with and without `headrace run` (installs PyTorch)
	tools/install-python.sh vision
	$(PYTHON_IN_VENV) bench/run_overhead.py

bench-comm: ## Time a fused all-reduce against separate ones, and against MPI itself
	tools/install-system.sh bench
	tools/build.sh release bench-comm -DHEADRACE_BUILD_BENCHMARKS=ON
	tools/mpirun.sh $(or $(ARGS),2) build/release/bin/bench-comm

sanitize: ## Run the C tests under ASan with UBSan, and under TSan
	tools/sanitize.sh $(ARGS)

test-faults: ## Fail every allocation and driver call in turn, under ASan (slow)
	FAULTS=all SANITIZERS=address,undefined tools/sanitize.sh -R '^faults_' --timeout 7200 $(ARGS)

coverage: ## Report the branches that the C and Python tests take, and fail under 85%
	tools/coverage.sh

test-fuzz: ## Fuzz each parser, and sequences of calls, briefly and from a fixed seed
	tools/fuzz.sh

fuzz: ## The same for a minute each; ARGS="SECONDS [TARGET...]"
	tools/fuzz.sh $(or $(ARGS),60)

fuzz-python: ## Try 20,000 altered files on each reader that is written in Python
	tools/install-python.sh test
	FUZZ_EXAMPLES=20000 $(PYTHON_IN_VENV) -m pytest -o faulthandler_timeout=0 tests/python/test_fuzz_readers.py $(ARGS)

soak: ## Make 100 million calls from many threads, and check that memory does not grow (slow)
	tools/install-system.sh test
	tools/build.sh release headrace-soak -DHEADRACE_BUILD_TESTS=ON
	build/release/bin/headrace-soak $(ARGS)

baselines: ## Add new interfaces to the compatibility lists; ARGS=--allow-breaks also removes old ones
	tools/install-python.sh test
	$(PYTHON_IN_VENV) tests/compat/baselines.py $(ARGS)

gpu-check: ## Try everything on this machine's accelerator, and write a report; ARGS chooses steps
	tools/gpu-check.sh $(ARGS)

lint: ## Check format, warnings, types, layers, exports and the reference
	tools/lint.sh

docs: ## Write docs/reference from the headers and the package
	tools/install-python.sh
	$(PYTHON_IN_VENV) -m tools.reference

format: ## Reformat the C and Python sources
	tools/lint.sh --format

clean: ## Remove all that these targets made in this folder
	rm -rf build .venv .mypy_cache .pytest_cache .ruff_cache .hypothesis
