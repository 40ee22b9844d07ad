static inline int steps(float real, float imaginary) {
  float x = 0, y = 0;
  int count = 0;
  for (; count < 500 && x * x + y * y < 4; count++) {
    float next = x * x - y * y + real;
    y = 2 * x * y + imaginary;
    x = next;
  }
  return count;
}

export uniform int escape(uniform int size) {
  int total = 0;
  foreach (row = 0 ... size, column = 0 ... size)
    total += steps(3.0f * column / size - 2, 2.0f * row / size - 1);
  return reduce_add(total);
}
