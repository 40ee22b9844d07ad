// Gives every kind of instrumentation something to count: branches, a compound condition, indirect
// calls and copies of several sizes.
#include <stdio.h>
#include <string.h>

__attribute__((noinline)) int twice(int x) { return 2 * x; }
__attribute__((noinline)) int negate(int x) { return -x; }
__attribute__((noinline)) int never(int x) { return x / 7; }

int (*volatile operations[])(int) = {twice, negate, twice, never};
volatile int rounds = 30;
char from[64], to[64];

__attribute__((noinline)) int step(int i) {
  memcpy(to, from, 1 + i % 5);
  if ((i > 4 && i % 2) || i == 2)
    return operations[i % 3](i);
  return 0;
}

int main(void) {
  int sum = 0;
  for (int i = 0; i < rounds; i++)
    sum += step(i);
  printf("sum %d\n", sum);
}
