// A kernel template that two translation units instantiate, with a static helper in each.
#include "mini_hip.h"

static __device__ __attribute__((noinline)) int local_weight(int i) {
  if (i % 4 == 0)
    return 3;
  return 1;
}

template <int Limit> __global__ void fill(int *out) {
  int i = __builtin_amdgcn_workitem_id_x();
  if (i < Limit)
    out[i] = local_weight(i);
}

void launch_second_unit(int *out);
