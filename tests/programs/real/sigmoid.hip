// A library for Python. `saturated` runs a kernel over x = -8, -7.875, ... 7.875, and returns for
// how many of them the sigmoid is above 0.9, or -1 if a value differs from the host's.
#include "check.h"
#include <math.h>

constexpr int COUNT = 128;

extern "C" __global__ void sigmoid(float *values, int *above) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  values[i] = 1 / (1 + expf(8 - i / 8.0f));
  if (values[i] > 0.9f)
    atomicAdd(above, 1);
}

extern "C" int saturated() {
  struct Results {
    float values[COUNT];
    int above;
  } results = {}, *device;
  CHECK(hipMalloc(&device, sizeof results));
  CHECK(hipMemcpy(device, &results, sizeof results, hipMemcpyHostToDevice));
  sigmoid<<<2, COUNT / 2>>>(device->values, &device->above);
  CHECK(hipMemcpy(&results, device, sizeof results, hipMemcpyDeviceToHost));
  for (int i = 0; i < COUNT; i++)
    if (fabs(results.values[i] * (1 + exp(8 - i / 8.0)) - 1) > 1e-6)
      return -1;
  return results.above;
}
