// Forks from a thread whose stack lies directly below shared memory, and prints how many pages of
// that have been touched.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGES = 256, BYTES = PAGES * 4096, RIGHTS = PROT_READ | PROT_WRITE };

static void *fork_once(void *unused) {
  if (fork() == 0)
    _exit(0);
  wait(NULL);
  return unused;
}

int main(void) {
  char *stack = mmap(NULL, 2 * BYTES, RIGHTS, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char *shared = mmap(stack + BYTES, BYTES, RIGHTS, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, stack, BYTES);
  pthread_create(&thread, &attributes, fork_once, NULL);
  pthread_join(thread, NULL);

  unsigned char is_present[PAGES];
  int touched = 0;
  if (mincore(shared, BYTES, is_present))
    return 1;
  for (int page = 0; page < PAGES; page++)
    touched += is_present[page] & 1;
  printf("%d touched\n", touched);
}
