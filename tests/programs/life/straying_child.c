// With "child-first" or "parent-first", forks a child that alone calls another unit, and ends the
// two in that order. With -DSECOND_FILE, the child first moves its counters to a file of its own.
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int __llvm_profile_set_file_object(FILE *file, int merges);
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
    if (!is_child_first && read(ends[0], &byte, 1) != 0)
      return 1;
#ifdef SECOND_FILE
    __llvm_profile_set_file_object(fopen("second.profraw", "w+b"), 1);
#endif
    plugin_work();
  } else if (is_child_first) {
    wait(NULL);
  }
}
