// `work` runs 3 times in the parent, 5 times in a child, then twice more in the parent, which ends
// by SIGKILL.
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

volatile int sink;

__attribute__((noinline)) void work(void) { sink++; }

static void repeat(int times) {
  for (int i = 0; i < times; i++)
    work();
}

int main(void) {
  repeat(3);
  if (fork() == 0) {
    repeat(5);
    _exit(0);
  }
  wait(0);
  repeat(2);
  raise(SIGKILL);
}
