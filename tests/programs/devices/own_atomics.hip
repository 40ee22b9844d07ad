// Each of 1,024 lanes enters the kernel. It has a 64-bit atomic and a plain 64-bit store of its
// own, which say nothing of how it counts.
#include "mini_hip.h"

__device__ uint64_t total, last;

extern "C" __global__ void tally(uint64_t step) {
  __atomic_fetch_add(&total, step, __ATOMIC_RELAXED);
  last += step;
}

int main() {
  tally<<<16, 64>>>(3);
  return hipDeviceSynchronize();
}
