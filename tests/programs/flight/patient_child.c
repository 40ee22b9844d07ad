// Forks after a line of input. The child goes on after a second one.
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void await_line(void) {
  puts("up");
  fflush(stdout);
  getchar();
  getchar();
}

int main(void) {
  await_line();      // runs 1
  if (fork() == 0) { // runs 1
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    await_line(); // runs 1
  }
  wait(0);  // runs 2
  return 0; // runs 2
}
