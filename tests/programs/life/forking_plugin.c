// Works four times. With -DFORKS a child does, which it makes with a system call of its own.
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

void plugin_work(void) {}

void enter(void) {
#ifdef FORKS
  long child;
  __asm__ volatile("syscall" : "=a"(child) : "a"(SYS_fork) : "rcx", "r11", "memory");
  if (child) {
    wait(NULL);
    return;
  }
#endif
  for (int times = 0; times < 4; times++)
    plugin_work();
#ifdef FORKS
  _exit(0);
#endif
}
