// Has a thread and a child from the start, prints "waiting", and at a line of stdin lets them work.
// It then starts another of each, and a child that execs. Each works as long as the others.
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int gate[2];
static _Thread_local volatile unsigned long sink;

static inline __attribute__((always_inline)) double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

#define WORKER(name)                                                                               \
  __attribute__((noinline)) static void *name(void *unused) {                                      \
    char byte;                                                                                     \
    if (read(gate[0], &byte, 1) == 0)                                                              \
      for (double start = seconds(); seconds() < start + 0.2;)                                     \
        for (int i = 0; i < 500000; i++)                                                           \
          sink += __LINE__;                                                                        \
    return unused;                                                                                 \
  }

WORKER(old_thread)
WORKER(old_child)
WORKER(new_thread)
WORKER(new_child)
WORKER(after_exec)

static void in_child(void *(*work)(void *)) {
  if (fork() == 0) {
    close(gate[1]);
    work(NULL);
    _exit(0);
  }
}

int main(int argc, char **argv) {
  if (pipe(gate))
    return 1;
  if (argc > 1) {
    close(gate[1]);
    return after_exec(NULL) != NULL;
  }
  pthread_t threads[2];
  in_child(old_child);
  pthread_create(&threads[0], NULL, old_thread, NULL);
  puts("waiting");
  fflush(stdout);
  getchar();
  dup2(STDOUT_FILENO, gate[1]);
  pthread_create(&threads[1], NULL, new_thread, NULL);
  in_child(new_child);
  if (fork() == 0)
    _exit(execl(argv[0], argv[0], "again", NULL));
  pthread_join(threads[0], NULL);
  pthread_join(threads[1], NULL);
  while (wait(NULL) > 0) {
  }
}
