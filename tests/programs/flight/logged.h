// What generated programs are made of. Each of these logs the line that calls it, and may end the
// process in one of several ways. A seed decides everything.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static unsigned long state;
static int forks_left = 3, cell;

static unsigned below(unsigned limit) {
  state = state * 6364136223846793005 + 1442695040888963407;
  return (state >> 33) % limit;
}

static void start(const char *seed) {
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  state = atol(seed);
}

static int hit(int line) {
  dprintf(1, "%d ran\n", line);
  switch (below(200)) {
  case 0:
    *(volatile int *)0 = 1;
  case 1:
    abort();
  case 2:
    raise(SIGKILL);
  case 3:
    exit(1);
  case 4:
    _exit(1);
  case 5:
    execl("/bin/true", "true", NULL);
  }
  return 0;
}

static int decide(int line, int outcome) {
  dprintf(1, "%d %s\n", line, outcome ? "true" : "false");
  return outcome;
}

static int test(int line) { return hit(line), decide(line, below(2)); }

// For a condition whose outcomes are not compared.
static int toss(int line) { return hit(line), below(2); }

// For a later part of a line that has been logged.
static int again(void) { return hit(0), below(2); }

static int step(int line) { return dprintf(1, "%d stepped\n", line), again(); }

static int pick(int line) { return hit(line), 2 * decide(line, below(2)) + below(2); }

// The caller itself faults if it writes there.
static int *somewhere(int line) { return hit(line), below(8) ? &cell : NULL; }

// True in the child, which the parent waits for.
static int spawn(int line) {
  hit(line);
  int child = forks_left-- > 0 ? fork() : -1;
  if (child > 0)
    waitpid(child, NULL, 0);
  if (child == 0)
    state += line, decide(line, 1);
  else
    decide(line, 0);
  return child == 0;
}
