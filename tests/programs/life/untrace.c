// Linked into a program, this takes signals in a second thread before `main`, until that thread has
// no tracer. With SIGNALS in the environment it gives up after so many. With FORKS it first
// forks that often.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define UNCOUNTED __attribute__((no_profile_instrument_function))

UNCOUNTED int is_traced(void) {
  char line[256];
  int tracer = -1;
  FILE *status = fopen("/proc/thread-self/status", "r");
  while (fgets(line, sizeof line, status) && sscanf(line, "TracerPid: %d", &tracer) != 1) {
  }
  fclose(status);
  return tracer != 0;
}

static long handled;

UNCOUNTED static void handle(int signal) { handled += signal == SIGUSR1; }

UNCOUNTED void *take_signals(void *unused) {
  long most = getenv("SIGNALS") ? atol(getenv("SIGNALS")) : -1, sent = 0;
  handled = 0;
  signal(SIGUSR1, handle);
  for (; sent != most && is_traced(); sent++)
    raise(SIGUSR1);
  if (handled != sent)
    abort();
  return unused;
}

UNCOUNTED __attribute__((constructor)) static void before_main(void) {
  for (int forks = getenv("FORKS") ? atoi(getenv("FORKS")) : 0; forks--; wait(NULL))
    if (fork() == 0)
      _exit(0);
  pthread_t thread;
  if (pthread_create(&thread, NULL, take_signals, NULL) || pthread_join(thread, NULL))
    abort();
}
