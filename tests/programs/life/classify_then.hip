// classify.hip, which after its last line ends in the way that $ENDING names.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *exit_with_5(void *) { exit(5); }

static bool ends_by(const char *way) { return strcmp(getenv("ENDING"), way) == 0; }

static void print_and_end(const char *, int sum) {
  printf("sum %d\n", sum);
  fflush(stdout);
  pthread_t thread;
  if (ends_by("exit in a thread") && pthread_create(&thread, NULL, exit_with_5, NULL) == 0)
    pthread_join(thread, NULL);
  if (ends_by("_exit"))
    _exit(6);
  if (ends_by("abort"))
    abort();
  if (ends_by("segfault"))
    *(volatile int *)8 = 0;
  if (ends_by("SIGTERM"))
    raise(SIGTERM);
  if (ends_by("SIGKILL"))
    raise(SIGKILL);
  if (ends_by("a line of input"))
    getchar();
}

#define printf print_and_end
#include "classify.hip"
