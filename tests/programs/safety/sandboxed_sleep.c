// Sleeps in several ways while children end, under a filter that kills at
// restart_syscall. Alone, their SIGCHLD is ignored and wakes nothing.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { MILLISECONDS = 200 };

static double began;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static void start_children(void) {
  for (int child = 1; child <= 2; child++)
    if (fork() == 0)
      _exit(usleep(child * MILLISECONDS * 1000 / 3));
  began = now();
}

static void report(const char *call, long result) {
  const char *outcome = result < 0 ? strerrorname_np(errno) : "0";
  printf("%s %s%s\n", call, outcome, now() - began < MILLISECONDS ? " early" : "");
  start_children();
}

int main(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_restart_syscall, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
    abort();

  struct timespec timeout = {0, MILLISECONDS * 1000000}, left;
  int word = 0;
  start_children();
  report("nanosleep", syscall(SYS_nanosleep, &timeout, &left));
  report("clock_nanosleep", usleep(MILLISECONDS * 1000));
  report("poll", poll(NULL, 0, MILLISECONDS));
  report("futex", syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &timeout));
}
