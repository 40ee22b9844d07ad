// Sorts and sums 3,000 numbers with rocPRIM, whose kernels call `key_of` once for each number that
// the sort reads, and `third` once for each that the sum reads. Prints what the GPU gave.
#include "check.h"
#include <rocprim/device/device_radix_sort.hpp>
#include <rocprim/device/device_reduce.hpp>
#include <rocprim/iterator/counting_iterator.hpp>
#include <rocprim/iterator/transform_iterator.hpp>
#include <vector>

constexpr unsigned COUNT = 3000;

// A permutation, since 7 and COUNT have no common factor.
extern "C" __host__ __device__ unsigned key_of(unsigned i) { return i * 7 % COUNT; }

extern "C" __host__ __device__ unsigned third(unsigned key) {
  if (key % 3 == 0)
    return key / 3;
  return 0;
}

// rocPRIM's functions are called once for the size of their scratch memory, and then with it.
template <class Algorithm> static void run(Algorithm algorithm) {
  void *scratch = nullptr;
  size_t size;
  CHECK(algorithm(scratch, size));
  CHECK(hipMalloc(&scratch, size));
  CHECK(algorithm(scratch, size));
}

int main() {
  unsigned *sorted, *total, sum;
  CHECK(hipMalloc(&sorted, COUNT * sizeof *sorted));
  CHECK(hipMalloc(&total, sizeof *total));
  rocprim::transform_iterator keys(rocprim::counting_iterator<unsigned>(0),
                                   [](unsigned i) { return key_of(i); });
  run([&](void *scratch, size_t &size) {
    return rocprim::radix_sort_keys(scratch, size, keys, sorted, COUNT);
  });
  rocprim::transform_iterator thirds(sorted, [](unsigned key) { return third(key); });
  run([&](void *scratch, size_t &size) {
    return rocprim::reduce(scratch, size, thirds, total, COUNT);
  });

  std::vector<unsigned> result(COUNT);
  CHECK(hipMemcpy(result.data(), sorted, COUNT * sizeof *sorted, hipMemcpyDeviceToHost));
  CHECK(hipMemcpy(&sum, total, sizeof sum, hipMemcpyDeviceToHost));
  unsigned in_place = 0;
  for (unsigned i = 0; i < COUNT; i++)
    in_place += result[i] == i;
  printf("%u in place, sum %u\n", in_place, sum);
}
