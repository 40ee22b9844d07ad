// Spends 90% of its time in `heavy` and 10% in `light`. The tests rely on the line numbers.
static volatile unsigned long sink;

// A processor takes a timer's interrupt late, so only a long block is sure to get its samples.
#define ROUND(x) x = (x ^ x >> 7) * 0x9e3779b97f4a7c15

static inline __attribute__((always_inline)) unsigned long mix(unsigned long x) {
  x ^= x >> 13;
  ROUND(x), ROUND(x), ROUND(x), ROUND(x);
  return x ^ x >> 29;
}

#define SPIN(n)                                                                                    \
  unsigned long x = sink;                                                                          \
  _Pragma("nounroll") for (long i = 1; i <= n; i++, ROUND(x), ROUND(x))

__attribute__((noinline)) void heavy(long n) {
  SPIN(n) {
    x = mix(x + i);
    if (i % 4096 == 0)
      sink = x;
  }
}

__attribute__((noinline)) void light(long n) {
  SPIN(n) {
    x = mix(x - i);
    if (i % 4096 == 0)
      sink = x;
  }
}

void split(void) {
  for (int round = 0; round < 50; round++) {
    // Rounds of one length could keep step with the samples, which would then always miss `light`.
    long n = 100000 + round * round * 7919 % 100000;
    heavy(9 * n);
    light(n);
  }
}
