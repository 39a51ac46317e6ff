#include <cuda_runtime.h>

__global__ void saxpy_kernel(int n, float a, const float *x, float *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

// y += a * x, for arrays in device memory. Returns a cudaError_t.
extern "C" int saxpy(int n, float a, const float *x, float *y) {
  if (n <= 0) return cudaSuccess;
  saxpy_kernel<<<(n - 1) / 256 + 1, 256>>>(n, a, x, y);
  cudaError_t launched = cudaGetLastError();
  return launched == cudaSuccess ? cudaDeviceSynchronize() : launched;
}
