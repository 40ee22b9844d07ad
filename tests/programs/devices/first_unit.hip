// Launches fill<10> once and fill<20> once; the second unit launches fill<10> twice more.
#include "units.h"

int main() {
  int *out;
  if (hipMalloc((void **)&out, 64 * sizeof(int)))
    return 1;
  fill<10><<<1, 64>>>(out);
  fill<20><<<1, 64>>>(out);
  launch_second_unit(out);
  return hipDeviceSynchronize();
}
