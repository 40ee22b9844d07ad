// The benchmark's device target. Each launch counts 128, 28 and 34. See orders.h.
#include "mini_hip.h"
#include "orders.h"

extern "C" __attribute__((weak)) int __llvm_profile_hip_collect_device_data();

__global__ void classify(int *out, int n) {
  int i = __builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x();
  if (i >= n)
    return;
  if (i % 3 == 0)
    out[i] = 1;
  else
    out[i] = 2;
}

static int *out;

static long obey(const char *order, long number) {
  if (!strcmp(order, "launch")) {
    for (long index = 0; index < number; index++)
      classify<<<2, 64>>>(out, 100);
    CHECK(hipDeviceSynchronize() == 0);
  } else if (!strcmp(order, "drain")) {
    CHECK(__llvm_profile_hip_collect_device_data() == 0);
  }
  return 0;
}

int main(int, char **words) {
  CHECK(hipMalloc((void **)&out, 100 * sizeof(int)) == 0);
  take_orders(words + 1);
}
