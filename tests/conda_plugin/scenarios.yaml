# Each scenario runs on every release and solver, in the environment `x`.
#
#   gpus       the machine; its driver has CUDA 13.0
#   channels   from channels.yaml; main by default
#   given      packages installed beforehand by a conda that saw no GPU
#   files      written into the working folder; `pinned` goes into the environment
#   steps      run: conda's arguments; env: more variables
#              gives: packages that are installed afterwards, null for one that is not
#              says: what standard error holds, in order; we are silent if there is none
#              fails: the command fails and changes nothing
#              follow: run the printed command that comes after this text in the step before

a Volta card gets the older cuDNN and the older application:
  gpus: "7.0"
  steps:
    - run: create -n x app
      gives: {app: 1.0 0, cudnn: 9.10 h0, libcudnn: 9.10 h0}
      says: [taking libcudnn 9.10, Set aside libcudnn 9.11, code for 7.0, OLDER app 1.0]
    - run: update -n x --all
      gives: {app: 1.0 0, libcudnn: 9.10 h0}
      says: [Set aside libcudnn 9.11]

an Ampere card gets the newest of everything, in silence:
  gpus: "8.6"
  steps:
    - run: create -n x app cupy pytorch ranged
      gives: {app: 2.0 0, libcudnn: 9.11 h0, cupy: 14.0 cuda13, pytorch: 2.8 cuda129_0, ranged: 2.0 0}

install and update stop at what fits:
  gpus: "6.1"
  given: plain=1.0
  steps:
    - run: install -n x cudnn
      gives: {cudnn: 9.10 h0, plain: 1.0 0}
      says: [taking libcudnn 9.10]
    - run: update -n x cudnn
      gives: {cudnn: 9.10 h0}
      says: [Set aside libcudnn 9.11]
    - run: install -n x cudnn=9.11
      fails: true
      says: [no build of libcudnn, GPU 6.1, sm_75, cudnn=9.10, GPU_ARCH_MODE=warn]
    - run: install -n x cudnn=9.11
      env: {GPU_ARCH_MODE: warn}
      gives: {libcudnn: 9.11 h0}
      says: [libcudnn 9.11 h0 will not run]

environment files are filtered:
  gpus: "6.1"
  files:
    first.yml: "{name: x, dependencies: [cudnn]}"
    second.yml: "{name: x, dependencies: [cudnn, cupy]}"
  steps:
    - run: env create -f first.yml
      gives: {libcudnn: 9.10 h0}
      says: [taking libcudnn 9.10]
    - run: env update -f second.yml
      gives: {libcudnn: 9.10 h0, cupy: 13.6 cuda12}
      says: [cuda-version 12.9, OLDER cupy]

a refusal offers a command that works:
  gpus: "6.1"
  steps:
    - run: create -n x app=2.0 plain=1.0
      fails: true
      says: [no build of libcudnn, needed by app=2.0]
    - follow: "newest that fits:"
      gives: {app: 1.0 0, plain: 1.0 0, libcudnn: 9.10 h0}
      says: [taking libcudnn 9.10]

a failure that is not ours is left as it is:
  gpus: "6.1"
  steps:
    - {run: create -n x cudnn broken, fails: true}

mixed GPUs are told what would fit each:
  gpus: 6.1,12.0
  steps:
    - run: create -n x pytorch=*=cuda*
      fails: true
      says:
        - GPU_ARCH_OVERRIDE=6.1
        - pytorch=2.4=cuda120_0
        - GPU_ARCH_OVERRIDE=12.0
        - pytorch=2.8=cuda129_0
        - CPU only
    - follow: "CPU only:"
      gives: {pytorch: 2.8 cpu_0}

a pin holds:
  gpus: "6.1"
  given: plain
  files: {pinned: cudnn 9.11.*}
  steps:
    - run: install -n x app
      fails: true
      says: [no build of libcudnn]

strict channel priority holds:
  gpus: "6.1"
  channels: [rebuilt, main]
  steps:
    - run: create -n x --strict-channel-priority libcudnn
      fails: true
      says: [no build of libcudnn]
    - run: create -n x libcudnn
      gives: {libcudnn: 9.10 h0}
      says: [taking libcudnn 9.10]

every GPU is held to a declared range:
  gpus: 8.6,12.0
  steps:
    - run: create -n x ranged needy
      gives: {ranged: 1.0 0, needy: 1.0 0}
      says: [leaves out 12.0]

a declared range has its own switch:
  gpus: "6.1"
  steps:
    - run: create -n x ranged=2.0
      fails: true
      says: [GPU 6.1, __cuda_arch >=7.0, ranged=1.0, CONDA_OVERRIDE_CUDA_ARCH=""]
    - run: create -n x ranged=2.0
      env: {CONDA_OVERRIDE_CUDA_ARCH: ""}
      gives: {ranged: 2.0 0}
    - run: install -n x plain
      gives: {ranged: 2.0 0, plain: 2.0 0}
    - run: install -n x ranged
      gives: {ranged: 1.0 0}
      says: [taking ranged 1.0]

the newest toolkit that fits is taken, unless it costs a release:
  gpus: "6.1"
  channels: [three-toolkits]
  steps:
    - run: create -n x cupy
      gives: {cupy: 13.6 cuda12}
      says: [taking cuda-version 12.9]
    - run: create -n x legacy
      gives: {legacy: 2.0 cuda11}
      says: [taking cuda-version 11.8]

a toolkit that the user names is kept:
  gpus: "6.1"
  steps:
    - run: create -n x cuda-nvcc cupy cudnn
      gives: {cuda-version: 13.0 0, cupy: 14.0 cuda13, libcudnn: 9.10 h0}
      says: [cuda-version 13.0 0 will not run, you named or pinned]

a toolkit that the user pins is kept:
  gpus: "6.1"
  given: plain
  files: {pinned: cuda-version 13.*}
  steps:
    - run: install -n x cupy
      gives: {cupy: 14.0 cuda13}
      says: [cuda-version 13.0 0 will not run]

an installed misfit stays until it is asked for:
  gpus: "6.1"
  given: cudnn
  steps:
    - run: install -n x plain
      gives: {plain: 2.0 0, libcudnn: 9.11 h0}
    - run: install -n x addon
      gives: {addon: 1.0 0, libcudnn: 9.11 h0}
      says: [libcudnn 9.11 h0 will not run, addon depends on it]
    - run: install -n x cudnn
      gives: {cudnn: 9.10 h0, libcudnn: 9.10 h0, addon: 1.0 0, plain: 2.0 0}
      says: [taking libcudnn 9.10]

update goes down to a fit:
  gpus: "6.1"
  given: app cupy plain
  steps:
    - run: update -n x cupy
      gives: {cupy: 13.6 cuda12, cuda-version: 12.9 0, libcudnn: 9.11 h0}
      says: [taking cuda-version 12.9]
    - run: update -n x --all
      gives: {app: 1.0 0, libcudnn: 9.10 h0, cupy: 13.6 cuda12, plain: 2.0 0}
      says: [taking libcudnn 9.10, OLDER app]

nothing is removed to make room for a fit:
  gpus: "6.1"
  given: modern plain=1.0
  steps:
    - run: install -n x cudnn
      fails: true
      says: [no build of libcudnn, modern]
    - run: update -n x --all
      gives: {modern: 1.0 0, libcudnn: 9.11 h0}
      says: [libcudnn 9.11 h0 will not run]
    - run: remove -n x plain
      gives: {modern: 1.0 0, libcudnn: 9.11 h0, plain: null}

ending on the CPU comes with the command for a CUDA build:
  gpus: "6.1"
  steps:
    - run: create -n x pytorch
      gives: {pytorch: 2.8 cpu_0}
      says: [Set aside libtorch 2.8 cuda129_0, pytorch 2.8 cpu_0 is a CPU build]
    - follow: "For a CUDA build:"
      gives: {pytorch: 2.4 cuda120_0, libtorch: 2.4 cuda120_0}

cuda-arch follows the GPU, and its fallback build is no misfit:
  gpus: "9.0"
  channels: [cuda-arch]
  given: libbar=1 plain=1
  steps:
    - run: install -n x plain=2
      gives: {plain: 2.0 0, libbar: 1.0 h12}
    - run: install -n x libbar=2 hopper-only
      gives: {hopper-only: 1.0 0, cuda-arch: 9.0 h0_3}

a build whose cuda-arch no longer holds is replaced once it is asked for:
  gpus: "7.0"
  channels: [cuda-arch]
  steps:
    - run: create -n x libbar=2
      fails: true
      says: [no build of libbar, cuda-arch >=7.5, libbar=1.0]
    - run: create -n x libbar plain=1
      env: {FAKE_GPUS: "9.0"}
      gives: {cuda-arch: 9.0 h0_3}
    - run: install -n x plain=2
      gives: {plain: 2.0 0, cuda-arch: 9.0 h0_3}
    - run: install -n x libbar
      gives: {libbar: 1.0 h12, cuda-arch: 7.0 h0_3}
      says: [Set aside libbar 2.0, cuda-arch >=7.5]
