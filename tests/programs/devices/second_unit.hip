// Launches fill<10> twice and `mark` once.
#include "units.h"

extern "C" __global__ void mark(int *out) {
  int i = __builtin_amdgcn_workitem_id_x();
  if (i > 4 && i % 2)
    out[i] = 0;
}

void launch_second_unit(int *out) {
  fill<10><<<1, 64>>>(out);
  fill<10><<<1, 64>>>(out);
  mark<<<1, 32>>>(out);
}
