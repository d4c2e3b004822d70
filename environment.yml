# ./dev creates this in .env/, and takes one package from each line. The compiler is the system's.
channels:
  - conda-forge
dependencies:
  # The library
  - flatbuffers
  - libboost-headers>=1.84
  - nlohmann_json
  - xxhash
  - zstd
  - libtorch=2.13
  - pytorch-cpu=2.13
  # Programs and Python bindings
  - cli11
  - cloudpickle
  - nanobind=2
  - python=3.12
  - zlib
  # Tests and benchmarks
  - benchmark
  - cereal
  - dask-ml
  - distributed
  - gmock
  - gtest
  - ipython
  - optuna
  - parsl
  - pytest
  - pytest-xdist
  - safetensors
  - skorch
  - torchvision
  - transformers
  # Building and linting
  - ccache
  - cmake>=3.24
  - mypy
  - ninja
  - pip
  - python-build
  - ruff
  - scikit-build-core
  # conda-forge's Ray holds torch back.
  - pip:
      - ray
