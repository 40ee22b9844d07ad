// Works once. Then a child that runs in its memory prints its own pid and waits for the end of the
// input. The argument names the call that makes the child.
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void work(void) {}

static int linger(void *unused) {
  (void)unused;
  char line[16];
  int length = snprintf(line, sizeof line, "%d\n", getpid());
  if (write(STDOUT_FILENO, line, length) == length)
    while (read(STDIN_FILENO, line, 1) > 0)
      continue;
  _exit(0);
}

int main(int count, char **words) {
  static _Alignas(16) char stack[1 << 16];
  work();
  if (count > 1 && strcmp(words[1], "clone") == 0)
    clone(linger, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL);
  else if (vfork() == 0)
    linger(NULL);
  return wait(NULL) < 0;
}
