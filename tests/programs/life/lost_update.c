// Does to its counters what a thread does that is preempted between an increment's load and its
// store, once it has read a line. The argument is how many of 1,000 calls come in between.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

uint64_t *__llvm_profile_begin_counters(void);
uint64_t *__llvm_profile_end_counters(void);

__attribute__((noinline)) void contended(void) {}
__attribute__((noinline)) void work(void) {}

int main(int count, char **words) {
  for (int index = 0; index < 1000; index++)
    contended();
  puts("up");
  fflush(stdout);
  getchar();
  for (uint64_t *it = __llvm_profile_begin_counters(); it < __llvm_profile_end_counters(); it++)
    if (*it == 1000)
      *it -= atoi(words[count - 1]);
  for (int index = 0; index < 7; index++)
    work();
  puts("done");
  fflush(stdout);
  getchar();
}
