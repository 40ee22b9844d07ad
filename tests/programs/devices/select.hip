// 64 lanes run one select, and 16 of them take its first value.
#include "mini_hip.h"

extern "C" __global__ void pick(int *out, int first, int second) {
  int i = __builtin_amdgcn_workitem_id_x();
  out[i] = i < 16 ? first : second;
}

int main() {
  int *out;
  if (hipMalloc((void **)&out, 64 * sizeof(int)))
    return 1;
  pick<<<1, 64>>>(out, 3, 4);
  return hipDeviceSynchronize();
}
