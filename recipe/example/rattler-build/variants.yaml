c_stdlib:
  - sysroot
c_stdlib_version:
  - "2.28"
c_compiler:
  - gcc
c_compiler_version:
  - "14"
cxx_compiler:
  - gxx
cxx_compiler_version:
  - "14"
cuda_compiler:
  - cuda-nvcc
cuda_compiler_version:
  - "12.9"
