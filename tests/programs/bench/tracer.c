// The least that a tracer can cost: it stops where profdrain's does, and resumes each thread at
// once. `tracer -p PID` follows a process until it is killed, and `tracer COMMAND...` a command to
// its end.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), abort()))

static void seize(pid_t pid) {
  long options = PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                 PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT;
  CHECK(ptrace(PTRACE_SEIZE, pid, NULL, options) == 0);
}

static pid_t start(char **command) {
  int gate[2];
  CHECK(pipe(gate) == 0);
  pid_t pid = fork();
  if (pid == 0) {
    close(gate[1]);
    CHECK(read(gate[0], &(char){0}, 1) == 0);
    CHECK(execvp(command[0], command) == 0);
  }
  seize(pid);
  close(gate[1]);
  return pid;
}

int main(int count, char **words) {
  CHECK(count > 1);
  pid_t first;
  if (count == 3 && !strcmp(words[1], "-p")) {
    seize(first = atoi(words[2]));
    fputs("ready\n", stderr);
  } else {
    first = start(words + 1);
  }
  for (;;) {
    int status;
    pid_t thread = waitpid(-1, &status, __WALL);
    CHECK(thread > 0);
    if (WIFSTOPPED(status))
      ptrace(PTRACE_CONT, thread, NULL, status >> 16 ? 0L : (long)WSTOPSIG(status));
    else if (thread == first)
      return status != 0;
  }
}
