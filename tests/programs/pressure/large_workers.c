// Like workers.c, for a program that bench/functions.c makes large. It calls every
// function once before each fork, and each worker does so once more. They end
// with the input.
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

void pass(void);

int main(int count, char **words) {
  int workers = count > 1 ? atoi(words[1]) : 1, gate[2], well = 0;
  if (pipe(gate))
    abort();
  for (int index = 0; index < workers; index++) {
    pass();
    if (fork() == 0) {
      char nothing;
      close(gate[1]);
      int status = read(gate[0], &nothing, 1);
      pass();
      exit(status);
    }
  }
  puts("forked");
  fflush(stdout);
  getchar();
  close(gate[1]);
  for (int status; wait(&status) > 0;)
    well += status == 0;
  printf("%d ended well\n", well);
}
