// On each of two streams a kernel counts and then spins. The program prints "spinning", and does
// what its arguments say, in order.
// Each launch of `count_then_spin` has 64 lanes, of which 16 call `quarter`.
//
//   wait      read a line
//   again     launch the kernel once more and print "again" when it has counted
//   churn     launch `churn`, which counts until the end, and print "churning"
//   leader    go on in another thread, end the first, and print "leaderless"
//   abort     call abort in another thread
//
// At the end it lets the kernels go, and prints how many lanes have counted.
#include "mini_hip.h"
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define UNCOUNTED __attribute__((no_profile_instrument_function))

// They are in host memory, and their accesses are relaxed, so that nothing is written back.
struct Flags {
  unsigned arrived, may_end;
};

UNCOUNTED __device__ bool may_end(Flags *flags) {
  return __atomic_load_n(&flags->may_end, __ATOMIC_RELAXED);
}

UNCOUNTED __device__ void arrive(Flags *flags) {
  __atomic_fetch_add(&flags->arrived, 1, __ATOMIC_RELAXED);
}

UNCOUNTED __device__ void spin(Flags *flags) {
  arrive(flags);
  while (!may_end(flags))
    ;
}

extern "C" {
__device__ void quarter() {}
__device__ void first_half() {}
__device__ void second_half() {}

__global__ void count_then_spin(Flags *flags) {
  if (__builtin_amdgcn_workitem_id_x() % 4 == 0)
    quarter();
  spin(flags);
}

__global__ void churn(Flags *flags) {
  arrive(flags);
  while (!may_end(flags)) {
    first_half();
    second_half();
  }
}
}

static Flags *flags;
static unsigned launched;

static void launch(void (*kernel)(Flags *), unsigned lanes) {
  hipStream_t stream;
  void *arguments[] = {&flags};
  if (hipStreamCreate(&stream) || hipLaunchKernel((void *)kernel, 1, lanes, arguments, 0, stream))
    exit(1);
  launched += lanes;
  while (__atomic_load_n(&flags->arrived, __ATOMIC_SEQ_CST) != launched)
    sched_yield();
}

static void *call_abort(void *) { abort(); }

static void *follow(void *script);

static void *take_over(void *script) {
  char path[1];
  while (readlink("/proc/self/exe", path, sizeof path) > 0)
    sched_yield();
  puts("leaderless");
  return follow(script);
}

static void *follow(void *script) {
  pthread_t thread;
  for (char **word = (char **)script; *word; word++) {
    if (!strcmp(*word, "wait")) {
      getchar();
    } else if (!strcmp(*word, "again")) {
      launch(count_then_spin, 64);
      puts("again");
    } else if (!strcmp(*word, "churn")) {
      launch(churn, 1);
      puts("churning");
    } else if (!strcmp(*word, "leader")) {
      pthread_create(&thread, nullptr, take_over, word + 1);
      pthread_exit(nullptr);
    } else if (!strcmp(*word, "abort")) {
      pthread_create(&thread, nullptr, call_abort, nullptr);
      pthread_join(thread, nullptr);
    }
  }
  __atomic_store_n(&flags->may_end, 1, __ATOMIC_SEQ_CST);
  if (hipDeviceSynchronize())
    exit(1);
  printf("%u lanes\n", flags->arrived);
  // HIP 6.3's destructors crash once the thread that started it has ended.
  if (gettid() != getpid())
    _exit(0);
  exit(0);
}

int main(int, char **words) {
  setlinebuf(stdout);
  if (hipHostMalloc((void **)&flags, sizeof *flags))
    return 1;
  *flags = {};
  launch(count_then_spin, 64);
  launch(count_then_spin, 64);
  puts("spinning");
  follow(words + 1);
}
