// With area.cpp: members, templates and lambdas, inlined across files and, with LTO, across units.
#include "shapes.h"
#include <stdio.h>
#include <stdlib.h>

static shapes::Grid grid;

__attribute__((noinline)) static void fill(int seed) {
  for (int &cell : grid.cells)
    cell = seed = seed * 7 % 101;
}

extern "C" __attribute__((noinline)) int f(int n) {
  if (n > 100)
    abort();
  return grid.fold(n, [](int cell) { return cell * cell; });
}

int main(int argc, char **) {
  fill(argc);
  printf("%d %d\n", f(argc + 9), shapes::area(grid, argc + 20));
}
