// Works three times, and calls exec without the C library's function for it.
// The first argument says how, and the others are the next program's.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

// As in Go's runtime, no code near the instruction has the call's number.
static volatile long hidden_number = SYS_execve;

void work(void) {}

static void *rest(void *unused) {
  pause();
  return unused;
}

static void *exec_unseen(void *words) {
  syscall(hidden_number, *(char **)words, words, environ);
  abort();
}

__attribute__((noinline)) static long own_syscall(long number, void *first, void *second,
                                                  void *third) {
  __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11");
  return number;
}

// The flags are hidden too, so nothing foretells the move.
static void move_code(char *inside) {
  static volatile int flags = MREMAP_MAYMOVE | MREMAP_FIXED;
  extern char etext[];
  char *start = (char *)((size_t)inside & -4096);
  size_t size = (etext - start + 4095) & -4096;
  char *copy = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  memcpy(copy, start, size);
  if (mprotect(copy, size, PROT_READ | PROT_EXEC) ||
      mremap(copy, size, size, flags, start) != start)
    abort();
}

int main(int count, char **words) {
  char *way = words[count > 1], **next = words + 2;
  pthread_t thread;
  for (int times = 0; times < 3; times++)
    work();
  if (!strcmp(way, "first-thread")) {
    pthread_create(&thread, NULL, rest, NULL);
    exec_unseen(next);
  } else if (!strcmp(way, "second-thread")) {
    pthread_create(&thread, NULL, exec_unseen, next);
    rest(NULL);
  } else if (!strcmp(way, "unseen")) {
    exec_unseen(next);
  } else if (!strcmp(way, "unseen-after-failure")) {
    execl("/nonexistent", "nothing", NULL);
    work();
    exec_unseen(next);
  } else if (!strcmp(way, "moved")) {
    move_code((char *)main);
    syscall(SYS_execve, *next, next, environ);
  } else if (!strcmp(way, "syscall")) {
    syscall(SYS_execve, *next, next, environ);
  } else if (!strcmp(way, "execveat")) {
    syscall(SYS_execveat, AT_FDCWD, *next, next, environ, 0);
  } else if (!strcmp(way, "wrapper")) {
    own_syscall(SYS_execve, *next, next, environ);
  } else if (!strcmp(way, "instruction")) {
    long result = SYS_execve;
    __asm__ volatile("syscall" : "+a"(result) : "D"(*next), "S"(next), "d"(environ) : "rcx", "r11");
  } else if (!strcmp(way, "assembly")) {
    __asm__ volatile("mov $59, %%rax; syscall"
                     :
                     : "D"(*next), "S"(next), "d"(environ)
                     : "rax", "rcx", "r11");
  }
  abort();
}
