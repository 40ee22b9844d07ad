// Works on the host and on the GPU until its input ends. `prepare` runs only at the start.
#include "busy.h"
#include "mini_hip.h"

__global__ void prepare(int *out) { *out = 0; }

template <int Limit> __global__ void sweep(int *out) {
  int i = __builtin_amdgcn_workitem_id_x();
  if (i < Limit)
    out[i] = i;
}

int main() {
  int *out;
  if (hipMalloc((void **)&out, 64 * sizeof(int)))
    return 1;
  prepare<<<1, 1>>>(out);
  sweep<48><<<1, 64>>>(out);
  hipDeviceSynchronize();
  say_running();
  while (!input_has_ended()) {
    warm();
    sweep<48><<<1, 64>>>(out);
    hipDeviceSynchronize();
  }
}
