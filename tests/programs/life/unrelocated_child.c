// With "child-first" or "parent-first", forks a child that alone calls another unit, and ends the
// two in that order.
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int plugin_work(void);

__attribute__((constructor(101))) void early(void) {}

int main(int count, char **words) {
  int ends[2];
  char byte;
  if (count < 2 || pipe(ends))
    return 0;
  int is_child_first = strcmp(words[1], "child-first") == 0;
  if (fork() == 0) {
    close(ends[1]);
    if (is_child_first || read(ends[0], &byte, 1) == 0)
      plugin_work();
  } else if (is_child_first) {
    wait(NULL);
  }
}
