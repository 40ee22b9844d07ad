// Runs a kernel, prints its process id, and waits to be killed. It never writes a profile itself.
#include <hip/hip_runtime.h>
#include <stdio.h>
#include <unistd.h>

__global__ void collatz(unsigned *steps, unsigned count) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count)
    return;
  unsigned taken = 0;
  for (unsigned n = i + 1; n != 1; taken++) {
    if (n % 2 == 0)
      n /= 2;
    else
      n = 3 * n + 1;
    if (n > 1000000)
      return;
  }
  steps[i] = taken;
}

int main() {
  const unsigned count = 100;
  unsigned *device, steps[count], total = 0;
  hipError_t error = hipMalloc(&device, sizeof steps);
  if (error == hipSuccess) {
    collatz<<<2, 64>>>(device, count);
    error = hipGetLastError();
  }
  if (error == hipSuccess)
    error = hipMemcpy(steps, device, sizeof steps, hipMemcpyDeviceToHost);
  if (error != hipSuccess) {
    fprintf(stderr, "collatz: %s\n", hipGetErrorString(error));
    return 1;
  }
  for (unsigned taken : steps)
    total += taken;
  fprintf(stderr, "collatz: the numbers 1 to %u take %u steps to reach 1\n", count, total);
  printf("%d\n", getpid());
  fflush(stdout);
  getchar();
}
