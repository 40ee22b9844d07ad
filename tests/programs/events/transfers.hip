// One of each kind of HIP call, once a line has been read. The argument is this file's code object.
#include "mini_hip.h"
#include <stdio.h>

enum { hipMemcpyDefault = 4 };

extern "C" __global__ void by_name(int *out) { *out = 1; }

template <int Value> static __global__ void fill(int *out) { *out = Value; }

int main(int, char **argv) {
  int *first, *second, host[8] = {};
  hipStream_t stream;
  hipModule_t module;
  hipFunction_t function;
  if (hipStreamCreate(&stream))
    return 1;
  puts("waiting");
  fflush(stdout);
  getchar();

  hipMalloc((void **)&first, 32);
  hipMalloc((void **)&second, 64);
  hipMemcpy(first, host, 32, hipMemcpyDefault);
  hipMemcpyAsync(second, first, 16, hipMemcpyDeviceToDevice, stream);
  fill<7><<<dim3(3, 2, 1), dim3(4, 1, 2), 0, stream>>>(first);
  hipStreamSynchronize(stream);

  void *arguments[] = {&second};
  if (hipModuleLoad(&module, argv[1]) || hipModuleGetFunction(&function, module, "by_name"))
    return 2;
  hipModuleLaunchKernel(function, 1, 2, 3, 4, 5, 2, 0, nullptr, arguments, nullptr);
  hipMemcpy(host, first + 1, 8, hipMemcpyDefault);
  hipFree(second);
  printf("%p %d\n", (void *)first, hipFree(host));
}
