#include <hip/hip_runtime.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) check(call, #call)

static void check(hipError_t error, const char *call) {
  if (error == hipSuccess)
    return;
  fprintf(stderr, "%s: %s\n", call, hipGetErrorString(error));
  exit(1);
}
