// Virtual calls and template instances, which are in comdat groups.
#include <stdio.h>

struct Shape {
  virtual int area() const = 0;
};
template <int Side> struct Square : Shape {
  int area() const override { return Side * Side; }
};

Square<2> small;
Square<5> large;
Shape *volatile shapes[] = {&small, &large, &small};

int main() {
  int sum = 0;
  for (int i = 0; i < 30; i++)
    sum += shapes[i % 3]->area();
  printf("sum %d\n", sum);
}
