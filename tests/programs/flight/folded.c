// An optimiser sees that `die` does not return, and drops the code after each call of it.
#include <stdio.h>
#include <stdlib.h>

static void die(void) { abort(); }

__attribute__((noinline)) static void work(void) {
  die();         // runs 1
  puts("never"); // runs 0
}

int main(int count, char **words) {
  work();            // runs 1
  puts(words[0]);    // runs 0
  return count != 1; // runs 0
}
