on: push
jobs:
  gpu-tests:
    runs-on: ubuntu-latest
    container: debian:12
    steps:
      - run: apt-get update && apt-get install -y cmake g++ git hipcc python3-dev python3-venv
      - uses: actions/checkout@v6
        with:
          submodules: true
      - run: CXX=hipcc cmake -B build -DAMDGPU_TARGETS=gfx90a && cmake --build build
      - uses: ./rukh
        with:
          gpu: mi210
          check: all
          run: ctest --test-dir build --output-on-failure
