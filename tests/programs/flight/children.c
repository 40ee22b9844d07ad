// Forks three children that return at once, and one that passes no counter.
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static void pass_no_counter(void) {
  if (fork() != 0) {
    wait(NULL); // runs 1
  } else {
    _exit(0); // runs 1
  }
}

int main(int count, char **words) {
  for (int child = 0; child < 3; child++) { // runs 4
    if (fork() == 0)                        // runs 3
      return 0;                             // runs 3
  }
  while (wait(NULL) > 0) // runs 4
    continue;            // runs 3
  if (count > 5)         // runs 1
    puts(words[5]);      // runs 0
  else
    puts("few");     // runs 1
  pass_no_counter(); // runs 1
  return 0;          // runs 1
}
