// Runs each function on the GPU and on the host with the same inputs, and prints how many results
// agreed. Each runs with a different input in each lane, for the vector unit, and with the same
// input in all, for the scalar unit.
#include "mini_hip.h"
#include <stdio.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

#define BOTH __host__ __device__
#define CALLED BOTH __attribute__((noinline))

BOTH u64 mix(u64 hash, u64 value) { return (hash ^ value) * 0x9e3779b97f4a7c15 + (hash >> 29); }

template <class T> BOTH u64 compare(u64 x, u64 y) {
  T a = x, b = y, low = a < b ? a : b, high = a < b ? b : a;
  u32 flags = (a < b) | (a <= b) << 1 | (a == b) << 2 | (a > 100) << 3 | (b >= 7 && a != 0) << 4;
  return mix(mix(flags, low), high);
}

template <class T> BOTH u64 bit_operations(u64 x, u64 y) {
  const unsigned width = 8 * sizeof(T);
  T a = x, b = y;
  unsigned shift = y % width;
  u64 hash = mix(T(a & ~b), T(~(a ^ b)));
  hash = mix(hash, T(a >> shift));
  hash = mix(hash, T(u64(a) << shift | (b & 5)));
  hash = mix(hash, (a >> 3) & 0x1f);
  return mix(hash, T((a & 0x5a) | (b & ~0x5a)));
}

BOTH u64 count_bits(u64 a, u64 b) {
  u64 hash = mix(__builtin_popcountll(a), __builtin_popcount(b));
  hash = mix(hash, a ? __builtin_clzll(a) + 64 * __builtin_ctzll(a) : 1);
  hash = mix(hash, u32(b) ? __builtin_clz(b) + 32 * __builtin_ctz(b) : 2);
  hash = mix(hash, __builtin_bswap64(a) ^ __builtin_bitreverse32(b));
  return mix(hash, __builtin_rotateleft64(a, b) + __builtin_rotateright32(b, a));
}

template <class T> BOTH u64 divide(u64 x, u64 y) {
  T a = x, b = y;
  u64 hash = mix(mix(a / 3, a % 7), mix(a / 16, a % 100));
  if (b == 0 || b == T(-1))
    return hash;
  return mix(mix(hash, a / b), a % b);
}

template <class T> BOTH u64 overflow(u64 x, u64 y) {
  T a = x, b = y, sum, difference;
  // At -O0, clang 23's device code misses the overflow of a product narrower than an int.
  decltype(a * b) product;
  u32 flags = __builtin_add_overflow(a, b, &sum) + 2 * __builtin_sub_overflow(a, b, &difference) +
              4 * __builtin_mul_overflow(a, b, &product);
  return mix(mix(flags, sum), mix(difference, product));
}

BOTH u64 multiply_wide(u64 a, u64 b) {
  u64 hash = mix(u64(u32(a)) * u32(b), int64_t(int32_t(a)) * int32_t(b));
  hash = mix(hash, u32(a & 0xffffff) * u32(b & 0xffffff));
  return mix(hash, (unsigned __int128)a * b >> 64);
}

BOTH u64 loop(u64 a, u64 b) {
  u64 hash = 0;
  for (u32 i = 0; i < a % 7; i++) {
    if ((b >> i & 3) == 0)
      continue;
    for (u32 n = b % 13 + 1; n != 1 && (hash & 31) != 9; n = n & 1 ? 3 * n + 1 : n / 2)
      hash += n * i;
    if (hash % 11 == 5 || (a & 64 && !(b & 128)))
      break;
  }
  return hash;
}

BOTH u64 choose(u64 a, u64 b) {
  static const u16 primes[] = {2, 3, 5, 7, 11, 13, 17, 19, 23};
  switch (a % 11) {
  case 0:
    return b + 1;
  case 1:
  case 2:
    b *= 3;
    [[fallthrough]];
  case 5:
    return b ^ a;
  case 7:
    return primes[b % 9];
  case 9:
    return -b;
  default:
    return b >> 9;
  }
}

BOTH u64 index_array(u64 a, u64 b) {
  u32 words[12] = {};
  int8_t bytes[24] = {};
  for (u32 i = 0; i < 8; i++) {
    words[(a >> 4 * i) % 12] += b >> i;
    bytes[(b >> 5 * i) % 24] ^= a >> i;
  }
  return mix(words[b % 12], bytes[a % 24]);
}

struct Pair {
  u64 first;
  u32 rest[5];
};

CALLED Pair split(u64 a, u32 *visits) {
  ++*visits;
  return {a >> 7, {u32(a), 1, u32(a >> 32), 2, 3}};
}
CALLED u64 twice(u64 a) { return 2 * a; }
CALLED u64 triangle(u64 n) { return n ? mix(triangle(n - 1), n) : 0; }

BOTH u64 call(u64 a, u64 b) {
  u32 visits = 0;
  Pair pair = split(a, &visits);
  if (b & 1)
    pair = split(b, &visits);
  u64 (*chosen)(u64) = a & 2 ? twice : triangle;
  return mix(pair.first + visits, pair.rest[b % 5]) + chosen(b % 4);
}

enum { GROUPS = 3, GROUP_SIZE = 80, INPUTS = GROUPS * GROUP_SIZE, UNIFORM_INPUTS = 24 };

struct Case {
  u64 a, b, result;
};

template <u64 function(u64, u64)> __global__ void in_each_lane(Case *cases) {
  Case &own =
      cases[__builtin_amdgcn_workgroup_id_x() * GROUP_SIZE + __builtin_amdgcn_workitem_id_x()];
  own.result = function(own.a, own.b);
}

template <u64 function(u64, u64)> __global__ void in_all_lanes(Case *out, u64 a, u64 b) {
  out->result = function(a, b);
}

static Case *cases;
static int agreed;

static void verify(const char *name, u64 function(u64, u64), int step) {
  if (int error = hipGetLastError() | hipDeviceSynchronize())
    printf("%s: HIP error %d\n", name, error);
  for (int i = 0; i < INPUTS; i += step) {
    Case &found = cases[i];
    u64 expected = function(found.a, found.b);
    if (found.result == expected)
      agreed++;
    else
      printf("%s(%#lx, %#lx) is %#lx, not %#lx\n", name, found.a, found.b, found.result, expected);
    found.result = ~expected;
  }
}

template <u64 function(u64, u64)> void check(const char *name) {
  in_each_lane<function><<<GROUPS, GROUP_SIZE>>>(cases);
  verify(name, function, 1);
  const int step = INPUTS / UNIFORM_INPUTS;
  for (int i = 0; i < INPUTS; i += step)
    in_all_lanes<function><<<1, 1>>>(&cases[i], cases[i].a, cases[i].b);
  verify(name, function, step);
}

#define CHECK(function) check<function>(#function)
#define CHECK_TYPES(function)                                                                      \
  CHECK(function<u8>), CHECK(function<int8_t>), CHECK(function<u16>), CHECK(function<int16_t>),    \
      CHECK(function<u32>), CHECK(function<int32_t>), CHECK(function<u64>),                        \
      CHECK(function<int64_t>)

int main() {
  // Unoptimised recursion overflows the default stack of 1 KiB.
  if (hipDeviceSetLimit(hipLimitStackSize, 4096) ||
      hipHostMalloc((void **)&cases, INPUTS * sizeof *cases))
    return 1;
  const u64 edges[] = {0, 1, 0x80, 0x7fff, 0x80000000, 0xffffffff, 1ul << 63, ~0ul >> 1, ~0ul};
  for (int i = 0; i < INPUTS; i++) {
    u64 a = mix(mix(1, i), i), b = mix(a, i);
    cases[i] = i < 81 ? Case{edges[i / 9], edges[i % 9], 0} : Case{a >> i % 5 * 9, b >> i % 61, 0};
  }
  CHECK_TYPES(compare);
  CHECK_TYPES(bit_operations);
  CHECK_TYPES(divide);
  CHECK_TYPES(overflow);
  CHECK(count_bits);
  CHECK(multiply_wide);
  CHECK(loop);
  CHECK(choose);
  CHECK(index_array);
  CHECK(call);
  printf("%d results agree\n", agreed);
}
