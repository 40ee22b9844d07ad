// Has many threads. The last one calls exec as soon as the first is traced,
// while the agent is still taking the others.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *rest(void *unused) {
  for (;;)
    pause();
  return unused;
}

static void *exec_when_traced(void *words) {
  puts("started");
  fflush(stdout);
  for (char status[4096] = "TracerPid:\t0"; strstr(status, "TracerPid:\t0");) {
    FILE *file = fopen("/proc/self/status", "r");
    status[fread(status, 1, sizeof status - 1, file)] = 0;
    fclose(file);
  }
  execv(*(char **)words, words);
  abort();
}

int main(int count, char **words) {
  pthread_t thread;
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 1 << 16);
  for (int index = 0; index < 1000; index++)
    pthread_create(&thread, &small, rest, NULL);
  pthread_create(&thread, NULL, exec_when_traced, words + (count > 1));
  rest(NULL);
}
