// A second thread crashes while the first waits.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void await_pause(void) {
  for (char call[8] = ""; strcmp(call, "34 ");) {
    FILE *file = fopen("/proc/self/syscall", "r");
    if (!file || !fgets(call, 4, file))
      abort();
    fclose(file);
  }
}

static void *crasher(void *nowhere) {
  await_pause();                // runs 1
  *(volatile int *)nowhere = 0; // runs 1, in flight
  puts("after");                // runs 0
  return nowhere;               // runs 0
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, crasher, NULL);
  pause();
}
