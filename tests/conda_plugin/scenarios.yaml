# Each scenario runs on every release and solver, in the environment `x`.
#
#   gpus       the machine; its driver has CUDA 13.0
#   channels   from channels.yaml; main by default
#   given      packages installed beforehand by a conda that saw no GPU
#   files      written into the working folder; `pinned` goes into the environment
#   steps      run: conda's arguments; env: more variables
#              gives: packages that are installed afterwards, null for one that is not
#              says: what standard error holds, in order; we are silent if there is none.
#                    Without -v, a message has at most three lines and no targets
#              fails: the command fails and changes nothing
#              follow: run the printed command that comes after this text in the step before

a Volta card gets the older cuDNN and the older application:
  gpus: "7.0"
  steps:
    - run: create -n x app
      gives: {app: 1.0 0, cudnn: 9.10 h0, libcudnn: 9.10 h0}
      says: [libcudnn 9.10, your Fake GPU 70, 9.11 needs a newer GPU, app is held back to 1.0]
    - run: update -n x --all
      gives: {app: 1.0 0, libcudnn: 9.10 h0}
      says: [Keeping libcudnn 9.10, "9.11"]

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
      says: [cudnn 9.10]
    - run: update -n x cudnn
      gives: {cudnn: 9.10 h0}
      says: [Keeping cudnn 9.10, "9.11"]
    - run: install cudnn=9.11 -v --name x
      fails: true
      says: [libcudnn 9.11, your Fake GPU 61, install -v --name x cudnn=9.10, GPU_ARCH_MODE=warn, sm_75]
    - run: install -n x cudnn=9.11
      env: {GPU_ARCH_MODE: warn}
      gives: {libcudnn: 9.11 h0}
      says: [libcudnn 9.11 h0 will not run]

environment files are filtered:
  gpus: "6.1"
  files:
    first.yml: "{name: x, dependencies: [cudnn]}"
    second.yml: "{name: x, dependencies: [cudnn, cupy]}"
    third.yml: "{name: x, dependencies: [cudnn=9.11]}"
  steps:
    - run: env create -f first.yml
      gives: {libcudnn: 9.10 h0}
      says: [cudnn 9.10]
    - run: env update -f second.yml
      gives: {libcudnn: 9.10 h0, cupy: 13.6 cuda12}
      says: [cupy is held back to 13.6, cuda-version]
    - run: env update -f third.yml
      fails: true
      says: [cudnn=9.10 in third.yml]

a refusal offers a command that works:
  gpus: "6.1"
  steps:
    - run: create -n x app=2.0 plain>=1 plain<2
      fails: true
      says: [Refusing libcudnn, needed by app=2.0]
    - follow: "This fits:"
      gives: {app: 1.0 0, plain: 1.0 0, libcudnn: 9.10 h0}
      says: [cudnn 9.10]

a failure that is not ours is left as it is:
  gpus: "6.1"
  steps:
    - {run: create -n x cudnn broken, fails: true}

mixed GPUs are told what would fit each:
  gpus: 6.1,12.0
  steps:
    - run: create -n x pytorch=*=cuda*
      fails: true
      says: [GPU_ARCH_OVERRIDE=6.1, GPU_ARCH_OVERRIDE=12.0]
    - follow: "GPU_ARCH_OVERRIDE=6.1:"
      env: {GPU_ARCH_OVERRIDE: "6.1"}
      gives: {pytorch: 2.4 cuda120_0}
      says: [pytorch 2.4]

a pin holds:
  gpus: "6.1"
  given: plain
  files: {pinned: cudnn 9.11.*}
  steps:
    - run: install -n x app
      fails: true
      says: [Refusing libcudnn]

strict channel priority holds:
  gpus: "6.1"
  channels: [rebuilt, main]
  steps:
    - run: create -n x --strict-channel-priority libcudnn
      fails: true
      says: [Refusing libcudnn]
    - run: create -n x libcudnn
      gives: {libcudnn: 9.10 h0}
      says: [cudnn 9.10]

every GPU is held to a declared range:
  gpus: 8.6,12.0
  steps:
    - run: create -n x ranged needy
      gives: {ranged: 1.0 0, needy: 1.0 0}
      says: [ranged 1.0, Fake GPU 120]

a declared range has its own switch:
  gpus: "6.1"
  steps:
    - run: create -n x ranged=2.0
      fails: true
      says: [__cuda_arch >=7.0, leaves out 6.1, ranged=1.0, CONDA_OVERRIDE_CUDA_ARCH=""]
    - run: create -n x ranged=2.0
      env: {CONDA_OVERRIDE_CUDA_ARCH: ""}
      gives: {ranged: 2.0 0}
    - run: install -n x plain
      gives: {ranged: 2.0 0, plain: 2.0 0}
    - run: install -n x ranged
      gives: {ranged: 1.0 0}
      says: [Installing ranged 1.0]

the newest toolkit that fits is taken, unless it costs a release:
  gpus: "6.1"
  channels: [three-toolkits]
  steps:
    - run: create -n x cupy
      gives: {cupy: 13.6 cuda12}
      says: [Installing cuda-version 12.9]
    - run: create -n x legacy
      gives: {legacy: 2.0 cuda11}
      says: [Installing cuda-version 11.8]

a toolkit is kept only if the user names its version:
  gpus: "6.1"
  steps:
    - run: create -n x cuda-nvcc cuda-version>=12
      gives: {cuda-version: 12.9 0, cuda-nvcc: 12.9 0}
      says: [Installing cuda-version 12.9]
    - run: install -n x cuda-nvcc=13 cupy cudnn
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
      says: [cudnn 9.10]

update goes down to a fit:
  gpus: "6.1"
  given: app cupy plain
  steps:
    - run: update -n x cupy
      gives: {cupy: 13.6 cuda12, cuda-version: 12.9 0, libcudnn: 9.11 h0}
      says: [Installing cuda-version 12.9]
    - run: update -n x --all
      gives: {app: 1.0 0, libcudnn: 9.10 h0, cupy: 13.6 cuda12, plain: 2.0 0}
      says: [libcudnn 9.10, app is held back]

nothing is removed to make room for a fit:
  gpus: "6.1"
  given: modern plain=1.0
  steps:
    - run: install -n x cudnn
      fails: true
      says: [Refusing libcudnn, modern]
    - run: update -n x --all
      gives: {modern: 1.0 0, libcudnn: 9.11 h0}
      says: [libcudnn 9.11 h0 will not run]
    - run: remove -n x plain
      gives: {modern: 1.0 0, libcudnn: 9.11 h0, plain: null}

an older CUDA build is taken for a CPU build, and an update keeps it:
  gpus: "6.1"
  steps:
    - run: create -n x pytorch
      gives: {pytorch: 2.4 cuda120_0, libtorch: 2.4 cuda120_0}
      says: [Installing pytorch 2.4, the newest that runs, 2.8 needs a newer GPU]
    - run: update -n x --all
      gives: {pytorch: 2.4 cuda120_0, libtorch: 2.4 cuda120_0}
      says: [Keeping pytorch 2.4]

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
      says: [Refusing libbar, cuda-arch >=7.5, libbar=1.0]
    - run: create -n x libbar plain=1
      env: {FAKE_GPUS: "9.0"}
      gives: {cuda-arch: 9.0 h0_3}
    - run: install -n x plain=2
      gives: {plain: 2.0 0, cuda-arch: 9.0 h0_3}
    - run: install -n x libbar
      gives: {libbar: 1.0 h12, cuda-arch: 7.0 h0_3}
      says: [libbar 1.0, your Fake GPU 70, "2.0"]

advice moves an earlier request that is in the way, and keeps to CUDA builds:
  gpus: "6.1"
  given: app=2.0 pytorch=*=cpu*
  steps:
    - run: install -n x cudnn pytorch=2.8=cuda*
      fails: true
      says: [Refusing, pytorch=2.4=cuda120*, app=1.0]
    - follow: "This fits:"
      gives: {app: 1.0 0, libcudnn: 9.10 h0, pytorch: 2.4 cuda120_0}
      says: [cudnn 9.10]
