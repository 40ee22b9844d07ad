// `scenarios NAME [CODE_OBJECT]` uses HIP in the way that the function of that name describes. The
// code object is this file's device code.
#include "mini_hip.h"
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(call) check(call, #call)

static void check(int error, const char *call) {
  if (!error)
    return;
  fprintf(stderr, "%s failed with %d\n", call, error);
  exit(1);
}

extern "C" {
__device__ unsigned marker = 0x600dcafe;

__global__ void count_lanes(unsigned *total) {
  __atomic_fetch_add(total, marker == 0x600dcafe, __ATOMIC_RELAXED);
}

__global__ void wait_for_flag(unsigned *flag) {
  __atomic_store_n(flag, 1, __ATOMIC_SEQ_CST);
  while (__atomic_load_n(flag, __ATOMIC_SEQ_CST) != 2)
    ;
  *flag = 3;
}

__global__ void take_sine(float *value) { *value = __builtin_amdgcn_sinf(*value); }
__global__ void trap_at_once() { __builtin_trap(); }
}

static const char *code_object;

static unsigned *new_total() {
  unsigned *total;
  CHECK(hipMalloc((void **)&total, sizeof *total));
  CHECK(hipMemset(total, 0, sizeof *total));
  return total;
}

static void print_total(const unsigned *total) {
  unsigned copy;
  CHECK(hipMemcpy(&copy, total, sizeof copy, hipMemcpyDeviceToHost));
  printf("total %u\n", copy);
}

static void count(int launches) {
  unsigned *total = new_total();
  while (launches--) {
    count_lanes<<<1, 10>>>(total);
    CHECK(hipDeviceSynchronize());
  }
  print_total(total);
}

static void idle() {
  count(1);
  getchar();
}

static void each_gpu() {
  int gpus;
  CHECK(hipGetDeviceCount(&gpus));
  for (int gpu = 0; gpu < gpus; gpu++) {
    CHECK(hipSetDevice(gpu));
    count(gpu + 1);
  }
}

// A second stream gets its work done while the first spins.
static void spin() {
  unsigned *flag, *total = new_total();
  hipStream_t spinning, other;
  CHECK(hipHostMalloc((void **)&flag, sizeof *flag));
  CHECK(hipStreamCreate(&spinning) || hipStreamCreate(&other));
  *flag = 0;
  wait_for_flag<<<1, 1, 0, spinning>>>(flag);
  while (__atomic_load_n(flag, __ATOMIC_SEQ_CST) != 1)
    sched_yield();
  count_lanes<<<1, 10, 0, other>>>(total);
  CHECK(hipStreamSynchronize(other));
  printf("flag %u\n", *flag);
  getchar();
  __atomic_store_n(flag, 2, __ATOMIC_SEQ_CST);
  print_total(total);
  printf("flag %u\n", *flag);
}

static void launch(hipModule_t module, unsigned *total) {
  hipFunction_t kernel;
  void *arguments[] = {&total};
  CHECK(hipModuleGetFunction(&kernel, module, "count_lanes"));
  CHECK(hipModuleLaunchKernel(kernel, 1, 1, 1, 10, 1, 1, 0, 0, arguments, 0));
}

// 1,000 code objects are loaded at once, half from the file and half from a buffer.
static void modules() {
  static char image[1 << 20];
  static hipModule_t loaded[1000];
  FILE *file = fopen(code_object, "rb");
  CHECK(!file || !fread(image, 1, sizeof image, file));
  unsigned *total = new_total();
  for (int i = 0; i < 1000; i++) {
    CHECK(i % 2 ? hipModuleLoad(&loaded[i], code_object) : hipModuleLoadData(&loaded[i], image));
    launch(loaded[i], total);
  }
  print_total(total);
  for (hipModule_t module : loaded)
    CHECK(hipModuleUnload(module));
}

// Prints where `marker` is, and unloads it after a line of input.
static void unload() {
  hipModule_t module;
  void *address;
  size_t size;
  CHECK(hipModuleLoad(&module, code_object));
  CHECK(hipModuleGetGlobal(&address, &size, module, "marker"));
  printf("marker %zu\n", (size_t)address);
  getchar();
  CHECK(hipModuleUnload(module));
  puts("unloaded");
  getchar();
}

// A handler without SA_RESTART interrupts every system call that can be interrupted.
static void signals() {
  struct sigaction action = {};
  action.sa_handler = [](int) {};
  const itimerval often = {{0, 200}, {0, 200}};
  CHECK(sigaction(SIGALRM, &action, 0) || setitimer(ITIMER_REAL, &often, 0));
  count(200);
}

// As on hardware, a child can use the GPU only if its parent had not yet.
static void forks() {
  for (int round = 0; round < 2; round++) {
    pid_t child = fork();
    if (!child) {
      if (round == 0)
        count(1);
      _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) != child || status);
    count(2);
  }
}

static void unknown_instruction() { take_sine<<<1, 1>>>((float *)new_total()); }
static void wild_pointer() { count_lanes<<<1, 1>>>((unsigned *)0xbad0); }
static void trap() { trap_at_once<<<1, 1>>>(); }

int main(int argc, char **argv) {
#define SCENARIO(name)                                                                             \
  {                                                                                                \
    #name, name                                                                                    \
  }
  const struct {
    const char *name;
    void (*run)();
  } scenarios[] = {
      SCENARIO(idle),         SCENARIO(each_gpu), SCENARIO(spin),  SCENARIO(modules),
      SCENARIO(unload),       SCENARIO(signals),  SCENARIO(forks), SCENARIO(unknown_instruction),
      SCENARIO(wild_pointer), SCENARIO(trap),
  };
  setlinebuf(stdout);
  for (auto scenario : scenarios)
    if (argc > 1 && !strcmp(argv[1], scenario.name)) {
      code_object = argv[2];
      scenario.run();
      return hipDeviceSynchronize();
    }
  return 2;
}
