// The host's work in the busy programs: each round calls `work::hot` 1000 times and `warm` once.
#include <poll.h>
#include <stdio.h>

static volatile int sink;

namespace work {
__attribute__((noinline)) void hot(int i) {
  if (i % 2)
    sink = i;
}
} // namespace work

static void warm() {
  for (int i = 0; i < 1000; i++)
    work::hot(i);
}

static bool input_has_ended() {
  pollfd input = {0, POLLIN, 0};
  return poll(&input, 1, 1) == 1;
}

static void say_running() {
  puts("running");
  fflush(stdout);
}
