context:
  version: "0.1.0"

package:
  name: gpu-arch
  version: ${{ version }}

source:
  path: ..

build:
  number: 0
  noarch: python
  script: python -m pip install . --no-deps --no-build-isolation
  python:
    entry_points:
      - gpu-arch = gpu_arch.cli:main

requirements:
  host:
    - python >=3.10
    - hatchling >=1.27
    - pip
  # conda is no dependency: `gpu-arch verify` runs in test environments that have none.
  run:
    - python >=3.10
    - backports.zstd >=1
    - nvidia-ml-py >=11.450
    - packaging >=26.1
    - platformdirs >=3
    - py-rattler >=0.26
    - pyyaml >=5
    - resolvelib >=1.1
    - rich >=12
    - tomli >=2.4
    - tomlkit >=0.12
    - unearth >=0.17

tests:
  - python:
      imports:
        - gpu_arch
        - conda_gpu_arch
        - pip_gpu_arch
      # It would ask for isal, which only makes scans of wheels faster.
      pip_check: false
  - script:
      - gpu-arch detect
      - gpu-arch declare "7.5;8.0;9.0+PTX"

about:
  summary: Makes pip and conda install CUDA builds that run on your GPU
  license: Apache-2.0
  license_file: LICENSE
