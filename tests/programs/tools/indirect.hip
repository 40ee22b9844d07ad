// Of 64 lanes, 16 call `twice` through a pointer, and 48 call `thrice`.
#include <hip/hip_runtime.h>

extern "C" __device__ int twice(int value) { return 2 * value; }
extern "C" __device__ int thrice(int value) { return 3 * value; }

__device__ int (*functions[])(int) = {twice, thrice, thrice, thrice};
__device__ int results[64];

__global__ void apply() { results[threadIdx.x] = functions[threadIdx.x % 4](threadIdx.x); }

int main() {
  apply<<<1, 64>>>();
  return hipDeviceSynchronize();
}
