// Runs an OpenMP `target` region in which `weigh` is called for 100 numbers, 34 of them multiples
// of three. Prints "sum 166", and with an argument then ends by SIGKILL.
#include <signal.h>
#include <stdio.h>

#pragma omp declare target
int weigh(int i) {
  if (i % 3 == 0)
    return 1;
  return 2;
}
#pragma omp end declare target

int main(int count, char **words) {
  (void)words;
  int weights[100], sum = 0;
#pragma omp target teams distribute num_teams(4) map(from : weights)
  for (int i = 0; i < 100; i++)
    weights[i] = weigh(i);
  for (int i = 0; i < 100; i++)
    sum += weights[i];
  printf("sum %d\n", sum);
  fflush(stdout);
  if (count > 1)
    raise(SIGKILL);
}
