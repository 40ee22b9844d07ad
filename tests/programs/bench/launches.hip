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

static hipModule_t modules[10000];
static int loaded;

static void load_and_launch() {
  char path[32];
  snprintf(path, sizeof path, "%d.hsaco", loaded);
  hipModule_t &module = modules[loaded++];
  hipFunction_t kernel;
  int n = 100;
  void *arguments[] = {&out, &n};
  CHECK(hipModuleLoad(&module, path) == 0);
  CHECK(hipModuleGetFunction(&kernel, module, "_Z8classifyPii") == 0);
  CHECK(hipModuleLaunchKernel(kernel, 2, 1, 1, 64, 1, 1, 0, nullptr, arguments, nullptr) == 0);
  CHECK(hipDeviceSynchronize() == 0);
}

static long obey(const char *order, long number) {
  if (!strcmp(order, "launch")) {
    for (long index = 0; index < number; index++)
      classify<<<2, 64>>>(out, 100);
    CHECK(hipDeviceSynchronize() == 0);
  } else if (!strcmp(order, "load")) {
    for (long index = 0; index < number; index++)
      load_and_launch();
  } else if (!strcmp(order, "unload")) {
    for (long index = 0; index < number; index++)
      CHECK(hipModuleUnload(modules[--loaded]) == 0);
  } else if (!strcmp(order, "drain")) {
    CHECK(__llvm_profile_hip_collect_device_data() == 0);
  }
  return 0;
}

int main(int, char **words) {
  CHECK(hipMalloc((void **)&out, 100 * sizeof(int)) == 0);
  take_orders(words + 1);
}
