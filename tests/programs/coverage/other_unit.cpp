// Shares an instantiation with templates.cpp, and has one of its own.
#include "containers.h"

int other_unit(int x) {
  if ((!(x > 3) && IN_RANGE(x)) || x == 6)
    return halve(x) + used_by_one_unit(x);
  return halve(short(x)) + local_to_each(x * 20);
}
