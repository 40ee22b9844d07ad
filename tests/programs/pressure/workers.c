// Works 10 times, and forks workers that each work 6 times and then wait for
// one another, so that all are alive at once and end together.
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

void work(void) {}

int main(int count, char **words) {
  int workers = count > 1 ? atoi(words[1]) : 1, gate[2], well = 0;
  for (int times = 0; times < 10; times++)
    work();
  if (pipe(gate))
    abort();
  for (int index = 0; index < workers; index++) {
    if (fork() == 0) {
      char nothing;
      for (int times = 0; times < 6; times++)
        work();
      close(gate[1]);
      _exit(read(gate[0], &nothing, 1));
    }
  }
  close(gate[1]);
  for (int status; wait(&status) > 0;)
    well += status == 0;
  printf("%d ended well\n", well);
}
