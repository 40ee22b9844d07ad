#include "shapes.h"

int shapes::area(const Grid &grid, int n) {
  return grid.fold(n, [n](int cell) { return cell / n; });
}
