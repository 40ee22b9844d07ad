// Has each kind of region that clang maps, and the standard library's templates if they are asked
// for.
#include "containers.h"

#include <algorithm>
#include <map>
#include <string>
#include <vector>

struct Shape {
  virtual ~Shape() = default;
  virtual int sides() const = 0;
};

template <int Sides> struct Polygon : Shape {
  int sides() const override { return Sides; }
};

static int classify(int x) {
  switch (x % 7) {
  case 0:
    x++;
    [[fallthrough]];
  case 1:
  case 2:
    break;
  case 9:
    return -1;
  default:
    if (x > 10)
      goto done;
    x *= 2;
  }
#if 0
  x = 0;
#endif
  while (true) {
    if (--x < 3 || (x % 5 == 0 && x != 10) || (x == 7 && sizeof x == 4))
      break;
    if (x % 2)
      continue;
    x--;
  }
done:
  return x;
}

template <class T, int Capacity> int fill(int times) {
  Stack<T, Capacity> stack;
  try {
    REPEAT(times, stack.push(halve(T(turn))));
  } catch (Full) {
    return -1;
  }
  return stack.count([](auto item) { return item > 0 && item < 3; });
}

static int words() {
  std::map<std::string, std::vector<int>> places;
  int place = 0;
  for (const char *word : {"one", "two", "one", "a word that is too long to be kept in place"})
    places[word].push_back(place++);
  std::vector<int> &ones = places["one"];
  std::sort(ones.begin(), ones.end(), [](int a, int b) { return a > b; });
  return ones[0];
}

int main(int count, char **) {
  int sum = fill<int, 8>(6) + fill<double, 2>(3) + fill<long, 4>(count) + words();
  for (int i = -2; i < 20; i++)
    sum += classify(i) + local_to_each(i) + other_unit(i);
  Polygon<3> triangle;
  Polygon<4> square;
  const Shape &shape = count > 1 ? static_cast<Shape &>(triangle) : square;
  if (count > 5)
    sum += fill<char, 1>(1);
  return sum + shape.sides() == 0;
}
