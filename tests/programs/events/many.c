// Each of THREADS threads, in a parent and in its forked child, runs ROUNDS updates.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int rounds, value;

static void *work(void *unused) {
  for (int round = 0; round < rounds; round++) {
#pragma acc update self(value)
  }
  return unused;
}

int main(int argc, char **argv) {
  pthread_t threads[8];
  if (argc != 3)
    return 2;
  int count = atoi(argv[1]);
  rounds = atoi(argv[2]);
  pid_t child = fork();
  for (int i = 0; i < count; i++)
    pthread_create(&threads[i], NULL, work, NULL);
  for (int i = 0; i < count; i++)
    pthread_join(threads[i], NULL);
  if (child == 0)
    return 0;
  waitpid(child, NULL, 0);
  puts("done");
}
