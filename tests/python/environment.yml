# The oldest Python that we support, without torch. ./dev creates this in .env/oldest-python/.
channels:
  - conda-forge
dependencies:
  - cloudpickle
  - python=3.10
  # To build the package
  - cli11
  - flatbuffers
  - nanobind=2
  - nlohmann_json
  - pip
  - scikit-build-core
  - xxhash
  - zstd-static
