// Ends in the third round of a loop, in the way that its argument names.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static volatile int total, *volatile nowhere;

static void on_fault(int signal) {
  total = signal; // handler runs 1
  _exit(3);       // handler runs 1
}

__attribute__((noinline)) static void end(const char *how) {
  if (!strcmp(how, "abort"))
    abort();
  if (!strcmp(how, "kill"))
    raise(SIGKILL);
  if (!strcmp(how, "exit"))
    exit(3);
  if (!strcmp(how, "_exit"))
    _exit(3);
  if (!strcmp(how, "exec"))
    execl("/bin/false", "false", NULL);
  if (!strcmp(how, "wait"))
    puts("up"), fflush(stdout), getchar();
  if (!strcmp(how, "spin"))
    for (ualarm(20000, 0);;)
      total++;
  if (!strcmp(how, "handler"))
    signal(SIGSEGV, on_fault);
  *nowhere = 1;
  total++; // runs 0
}

__attribute__((noinline)) static void work(const char *how) {
  for (int round = 0; round < 9; round++) { // runs 3
    total++;                                // runs 3
    if (round == 2)                         // runs 3
      end(how);                             // runs 1, in flight
    total++;                                // runs 2
  }
  total++; // runs 0
}

int main(int count, char **words) {
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); // runs 1
  work(words[1]);                                 // runs 1, in flight
  total++;                                        // runs 0
  if (count > 5) {                                // runs 0
    puts("many");                                 // runs 0
  } else {                                        // runs 0
    puts("few");                                  // runs 0
  } // runs 0
  return 0; // runs 0
}
