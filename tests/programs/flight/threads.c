// Ends while three threads wait: by returning from main, or with an argument by SIGKILL.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int ids[2];

static void *waiter(void *unused) {
  int id = gettid();                              // runs 3
  if (write(ids[1], &id, sizeof id) != sizeof id) // runs 3
    abort();                                      // runs 0
  pause();                                        // runs 3, in flight
  puts("woken");                                  // runs 0
  return unused;                                  // runs 0
}

static void *finisher(void *unused) {
  return unused; // runs 1
}

static void await_pause(int id) {
  char path[64], call[8] = "";
  snprintf(path, sizeof path, "/proc/self/task/%d/syscall", id);
  while (strcmp(call, "34 ")) {
    FILE *file = fopen(path, "r");
    if (!file || !fgets(call, 4, file))
      abort();
    fclose(file);
  }
}

int main(int count, char **words) {
  pthread_t thread;
  int id;
  if (pipe(ids) || pthread_create(&thread, NULL, finisher, words) || pthread_join(thread, NULL))
    abort();
  for (int started = 0; started < 3; started++) {
    if (pthread_create(&thread, NULL, waiter, NULL) || read(ids[0], &id, sizeof id) != sizeof id)
      abort();
    await_pause(id);
  }
  if (count > 1)
    raise(SIGKILL);
  return 0;
}
