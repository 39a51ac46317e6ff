# To submit this to conda-forge, name its maintainers, and give `source` a release's url and sha256.
context:
  version: "0.2.0"
  # conda-forge builds py-rattler 0.26 for no older Python.
  python_min: "3.11"

recipe:
  name: gpu-arch
  version: ${{ version }}

source:
  path: ..

build:
  number: 0

outputs:
  # All the code, and the two commands that run with these few dependencies. It is for a recipe's
  # tests, and registers no plugin.
  - package:
      name: gpu-arch-scanner
    build:
      noarch: python
      script:
        - python -m pip install . --no-deps --no-build-isolation
        - rm -r "$SP_DIR"/gpu_arch-*.dist-info "$PREFIX"/bin/gpu-arch-uv*
        - cp -r "$RECIPE_DIR/scanner" "$SP_DIR/gpu_arch_scanner-$PKG_VERSION.dist-info"
        - 'echo "Version: $PKG_VERSION" >> "$SP_DIR/gpu_arch_scanner-$PKG_VERSION.dist-info/METADATA"'
      python:
        entry_points:
          - gpu-arch = gpu_arch.cli:main
    requirements:
      host:
        - python ${{ python_min }}.*
        - hatchling >=1.27
        - pip
      run:
        - python >=${{ python_min }}
        - backports.zstd >=1
        - packaging >=26.1
        - platformdirs >=3
        - py-rattler >=0.26
        - rich >=12
    tests:
      - python:
          imports:
            - gpu_arch.scan
          python_version: ${{ python_min }}.*
      - script:
          - gpu-arch --help
          - gpu-arch verify gpu-arch-scanner
    about:
      summary: Checks the GPU architectures that a conda package declares against its binaries

  # The metadata that registers every command and conda's plugin, and what those need.
  - package:
      name: gpu-arch
    build:
      noarch: python
      script:
        - python -m pip install . --no-deps --no-build-isolation
        - rm -r "$SP_DIR"/gpu_arch "$SP_DIR"/conda_gpu_arch "$SP_DIR"/pip_gpu_arch "$PREFIX"/bin/gpu-arch
      python:
        entry_points:
          - gpu-arch-uv = pip_gpu_arch.uv.launch:uv
          - gpu-arch-uvx = pip_gpu_arch.uv.launch:uvx
    requirements:
      host:
        - python ${{ python_min }}.*
        - hatchling >=1.27
        - pip
      run:
        - ${{ pin_subpackage("gpu-arch-scanner", exact=True) }}
        - python >=${{ python_min }}
        - nvidia-ml-py >=11.450
        - pyyaml >=5
        - resolvelib >=1.1
        - tomli >=2.4
        - tomlkit >=0.12
        - unearth >=0.17
      run_constraints:
        - conda >=24.4
    tests:
      - python:
          imports:
            - conda_gpu_arch
            - pip_gpu_arch
          # It would ask for isal, which only makes scans of wheels faster.
          pip_check: false
          python_version: ${{ python_min }}.*
      - script:
          - gpu-arch detect
          - gpu-arch declare "7.5;8.0;9.0+PTX"

about:
  homepage: https://pypi.org/project/gpu-arch/
  summary: Makes pip and conda install CUDA builds that run on your GPU
  license: Apache-2.0
  license_file: LICENSE

extra:
  feedstock-name: gpu-arch
  recipe-maintainers:
    - YOUR-GITHUB-NAME
