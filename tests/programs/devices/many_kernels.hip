// Runs kernel N of 400 on N % 64 + 1 lanes, prints "waiting" and reads a line. Their counters,
// their records and their symbols each take more than a page.
#include "mini_hip.h"
#include <stdio.h>

template <int N> __global__ void kernel(int *out) {
  if (__builtin_amdgcn_workitem_id_x() == 0)
    *out = N;
}

template <int FIRST, int COUNT> void launch(int *out) {
  if constexpr (COUNT == 1) {
    kernel<FIRST><<<1, FIRST % 64 + 1>>>(out);
  } else {
    launch<FIRST, COUNT / 2>(out);
    launch<FIRST + COUNT / 2, COUNT - COUNT / 2>(out);
  }
}

int main() {
  int *out;
  if (hipMalloc((void **)&out, sizeof *out))
    return 1;
  launch<0, 400>(out);
  if (hipDeviceSynchronize())
    return 1;
  puts("waiting");
  fflush(stdout);
  getchar();
}
