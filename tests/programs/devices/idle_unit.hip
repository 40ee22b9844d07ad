// A translation unit whose kernel is never launched.
#include "mini_hip.h"

extern "C" __global__ void idle(int *out) { ++*out; }
