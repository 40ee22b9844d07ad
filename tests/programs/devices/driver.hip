// Does what its arguments say, in order. Each launch of `classify` counts 128, 28 and 34.
//
//   launch          run the newest module's kernel, or the built-in one if no module is loaded
//   load FILE       hipModuleLoad
//   load-data FILE  hipModuleLoadData, from a buffer that is then overwritten and freed
//   unload          hipModuleUnload of the newest module
//   device N        hipSetDevice
//   drain           call clang 23's in-process drain
//   fork            go on in a child, which ends by _exit
//   wait            print "waiting" and read a line
//   kill            end by SIGKILL
#include "mini_hip.h"
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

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

#define CHECK(call) check(call, #call)

static void check(int status, const char *call) {
  if (status == 0)
    return;
  fprintf(stderr, "%s gave %d\n", call, status);
  exit(1);
}

static void launch(hipModule_t module) {
  static int *buffers[64];
  int device, n = 100;
  CHECK(hipGetDevice(&device));
  int *&out = buffers[device];
  if (!out)
    CHECK(hipMalloc((void **)&out, n * sizeof(int)));
  if (module) {
    hipFunction_t kernel;
    void *arguments[] = {&out, &n};
    CHECK(hipModuleGetFunction(&kernel, module, "_Z8classifyPii"));
    CHECK(hipModuleLaunchKernel(kernel, 2, 1, 1, 64, 1, 1, 0, nullptr, arguments, nullptr));
  } else {
    classify<<<2, 64>>>(out, n);
    CHECK(hipGetLastError());
  }
  CHECK(hipDeviceSynchronize());
}

static hipModule_t load_data(const char *path) {
  enum { CAPACITY = 1 << 20 };
  FILE *file = fopen(path, "rb");
  void *buffer = malloc(CAPACITY);
  CHECK(!file || !fread(buffer, 1, CAPACITY, file) || fclose(file));
  hipModule_t module;
  CHECK(hipModuleLoadData(&module, buffer));
  explicit_bzero(buffer, CAPACITY);
  free(buffer);
  return module;
}

int main(int, char **words) {
  hipModule_t module = nullptr;
  bool is_child = false;
  while (const char *word = *++words) {
    if (!strcmp(word, "launch")) {
      launch(module);
    } else if (!strcmp(word, "load")) {
      CHECK(hipModuleLoad(&module, *++words));
    } else if (!strcmp(word, "load-data")) {
      module = load_data(*++words);
    } else if (!strcmp(word, "unload")) {
      CHECK(hipModuleUnload(module));
      module = nullptr;
    } else if (!strcmp(word, "device")) {
      CHECK(hipSetDevice(atoi(*++words)));
    } else if (!strcmp(word, "drain")) {
      __llvm_profile_hip_collect_device_data();
    } else if (!strcmp(word, "fork")) {
      int status;
      is_child = fork() == 0;
      if (!is_child)
        return wait(&status) < 0 || status != 0;
    } else if (!strcmp(word, "wait")) {
      puts("waiting");
      fflush(stdout);
      getchar();
    } else {
      CHECK(strcmp(word, "kill"));
      raise(SIGKILL);
    }
  }
  if (is_child)
    _exit(0);
}
