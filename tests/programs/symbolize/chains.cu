// Inline chains three deep, in two kernels and in a function that stays out of line.
#define KERNEL extern "C" __attribute__((global))
#define INLINED static __attribute__((device, always_inline))

INLINED int inner(volatile int *data, int i) {
  int value = data[i];
  data[i + 1] = value * 7;
  return value ^ data[i + 2];
}

INLINED int middle(volatile int *data, int i) {
  int value = inner(data, i);
  data[3] = value;
  return inner(data, value & 15) + 1;
}

INLINED int outer(volatile int *data, int i) {
  data[4] = i;
  return middle(data, i) * 3;
}

KERNEL void first(int *data, int n) {
  for (int i = 0; i < n; i++)
    data[0] = outer(data, i);
}

// ptxas places a copy of this in the section of each kernel that calls it.
__attribute__((device, noinline)) int called(int *data, int n) { return middle(data, n) - n; }

KERNEL void second(int *data, int n) {
  data[1] = inner(data, n);
  data[2] = outer(data, called(data, n));
}
