package:
  name: saxpy
  version: "1.0"

source:
  path: ../src

build:
  number: 0
  script: bash build.sh
  skip: true  # [not linux]

requirements:
  build:
    - {{ compiler('cxx') }}
    - {{ compiler('cuda') }}
    - {{ stdlib('c') }}
  run_constrained:
    - __cuda_arch >=7.0,!=9.*

test:
  requires:
    - gpu-arch-scanner
  commands:
    - gpu-arch verify --strict saxpy

about:
  summary: A CUDA kernel whose package says which GPUs it runs on
  license: Apache-2.0
