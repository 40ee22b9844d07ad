// Starts HIP, and launches none of its kernels.
#include "mini_hip.h"
#include <stdio.h>

__global__ void unused(int *out) { *out = 1; }

int main() {
  int gpus = 0;
  hipGetDeviceCount(&gpus);
  printf("%d GPUs\n", gpus);
}
