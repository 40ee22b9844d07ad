// Works once, and has a child that works twice. The arguments say how the child
// is made, and whether it is waited for.
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

void work(void) {}

int main(int count, char **words) {
  work();
  if (count < 3)
    return 0;
  long flags = SIGCHLD | (strcmp(words[1], "untraced") ? 0 : CLONE_UNTRACED);
  if (syscall(SYS_clone, flags, 0, 0, 0, 0) == 0) {
    work();
    work();
    _exit(0);
  }
  if (!strcmp(words[2], "waited"))
    wait(NULL);
}
