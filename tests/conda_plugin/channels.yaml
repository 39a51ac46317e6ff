# `code` names the file in tests/binaries that is the package's core library.
main:
  cuda-version 12.9 0: {constrains: ["__cuda >=12"]}
  cuda-version 13.0 0: {constrains: ["__cuda >=13"]}
  cuda-nvcc 12.9 0: {depends: ["cuda-version 12.9.*"]}
  cuda-nvcc 13.0 0: {depends: ["cuda-version 13.0.*"]}
  cupy 13.6 cuda12: {depends: ["cuda-version >=12,<13"]}
  cupy 14.0 cuda13: {depends: ["cuda-version >=13,<14"]}

  # As on conda-forge, cudnn reaches its kernels through two exact pins.
  libcudnn 9.10 h0: {code: maxwell_to_blackwell}
  libcudnn 9.11 h0: {code: with_strays}
  libcudnn-dev 9.10 h0: {depends: ["libcudnn 9.10 h0"]}
  libcudnn-dev 9.11 h0: {depends: ["libcudnn 9.11 h0"]}
  cudnn 9.10 h0: {depends: ["libcudnn-dev 9.10 h0"]}
  cudnn 9.11 h0: {depends: ["libcudnn-dev 9.11 h0"]}
  app 1.0 0: {depends: ["cudnn >=9.10"]}
  app 2.0 0: {depends: ["cudnn >=9.11"]}
  addon 1.0 0: {depends: [cudnn]}
  modern 1.0 0: {depends: ["cudnn >=9.11"]}

  libtorch 2.4 cuda120_0: {code: maxwell_to_hopper, build_number: 200}
  libtorch 2.8 cuda129_0: {code: volta_to_blackwell, build_number: 200}
  libtorch 2.8 cpu_0:
  pytorch 2.4 cuda120_0: {depends: ["libtorch 2.4 cuda120_0"], build_number: 200}
  pytorch 2.8 cuda129_0: {depends: ["libtorch 2.8 cuda129_0"], build_number: 200}
  pytorch 2.8 cpu_0: {depends: ["libtorch 2.8 cpu_0"]}

  ranged 1.0 0: {constrains: ["__cuda_arch >=5.0"]}
  ranged 2.0 0: {constrains: ["__cuda_arch >=7.0,<10|>=12.1"]}
  needy 1.0 0: {depends: ["__cuda_arch >=5.0"]}
  needy 2.0 0: {depends: ["__cuda_arch >=7.0,<10"]}

  plain 1.0 0:
  plain 2.0 0:
  broken 1.0 0: {depends: [missing]}

# The same names, versions and builds as in main, with other code.
rebuilt:
  libcudnn 9.10 h0: {code: turing_to_blackwell}
  libcudnn 9.11 h0: {code: turing_to_blackwell}

newer-on-cpu:
  libtorch 2.9 cpu_0:
  pytorch 2.9 cpu_0: {depends: ["libtorch 2.9 cpu_0"]}

# Left to itself, a solver takes the CUDA 11 build of cupy 13.6, for its build number.
three-toolkits:
  cuda-version 11.8 0:
  cuda-version 12.9 0:
  cuda-version 13.0 0:
  cupy 13.6 cuda11: {depends: ["cuda-version >=11,<12"], build_number: 1}
  cupy 13.6 cuda12: {depends: ["cuda-version >=12,<13"]}
  cupy 14.0 cuda13: {depends: ["cuda-version >=13,<14"]}
  legacy 1.0 cuda12: {depends: ["cuda-version >=12,<13"]}
  legacy 2.0 cuda11: {depends: ["cuda-version >=11,<12"]}
  legacy 3.0 cuda13: {depends: ["cuda-version >=13,<14"]}

# Beside main. These reach a covered package only through others.
indirect:
  middle 1.0 0: {depends: [cudnn]}
  middle 2.0 0: {depends: ["cudnn >=9.11"]}
  deep 1.0 0: {depends: [middle]}
  deep 2.0 0: {depends: ["middle >=2"]}
  torch-user 1.0 0: {depends: ["pytorch >=2.8"]}
  trainer 1.0 0: {depends: [torch-user]}
  old-runtime 1.0 0: {depends: ["cuda-version >=11,<12"]}
  old-tool 1.0 0: {depends: [old-runtime]}
  legacy-user 1.0 0: {depends: [legacy]}
  patchy 1.0 0: {depends: [cudnn]}
  patchy 2.0 0: {depends: [cudnn, missing]}
  patchy 3.0 0: {depends: ["cudnn >=9.11"]}
  capped 1.0 0: {depends: ["cudnn <9.11"]}
  picky 1.0 0: {depends: ["cudnn <9.11", "plain 1.*"]}
  picky 2.0 0: {depends: ["cudnn >=9.11", "plain 2.*"]}

# As conda-forge's cuda-arch feedstock builds it, from its main branch and from that of the fallback.
cuda-arch:
  cuda-version 12.9 0: {constrains: ["__cuda >=12"]}
  cuda-version 13.0 0: {constrains: ["__cuda >=13"]}
  cuda-arch 5.0 h0_3: {depends: ["__cuda_arch >=5.0"], build_number: 3, subdir: noarch}
  cuda-arch 7.0 h0_3: {depends: ["__cuda_arch >=7.0"], build_number: 3, subdir: noarch}
  cuda-arch 7.5 h0_3: {depends: ["__cuda_arch >=7.5"], build_number: 3, subdir: noarch}
  cuda-arch 9.0 h0_3: {depends: ["__cuda_arch >=9.0"], build_number: 3, subdir: noarch}
  cuda-arch 5.0 cuda12_h0_3:
    depends: [__cuda, cuda-version 12.*]
    constrains: ["__cuda_arch <0.0a0"]
    build_number: 3
    subdir: noarch
  cuda-arch 7.5 cuda13_h0_3:
    depends: [__cuda, cuda-version 13.*]
    constrains: ["__cuda_arch <0.0a0"]
    build_number: 3
    subdir: noarch
  libbar 1.0 h12: {depends: ["cuda-arch >=5.0", "cuda-version >=12,<13"]}
  libbar 2.0 h12: {depends: ["cuda-arch >=7.5", "cuda-version >=12,<13"]}
  libbar 2.0 h13: {depends: ["cuda-arch >=7.5", "cuda-version >=13,<14"], build_number: 1}
  hopper-only 1.0 0: {depends: ["cuda-arch >=9.0"]}
  plain 1.0 0:
  plain 2.0 0:

# Any driver of CUDA 12 is allowed all of these.
nvrtc:
  cuda-version 12.4 0: {constrains: ["__cuda >=12"]}
  cuda-version 12.9 0: {constrains: ["__cuda >=12"]}
  cuda-nvrtc 12.4.127 0: {depends: ["cuda-version 12.4.*"]}
  cuda-nvrtc 12.9.86 0: {depends: ["cuda-version 12.9.*"]}
  openmm 8.1 h1: {depends: ["cuda-version >=12,<13", cuda-nvrtc]}
  openmm 8.2 h1: {depends: ["cuda-version >=12.9,<13", cuda-nvrtc], build_number: 1}
  openmm 8.2 h0:
