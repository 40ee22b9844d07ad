// Kernels whose lanes, waves and workgroups work together. Prints each result that differs from
// the host's, and then how many agreed.
#include "mini_hip.h"
#include <stdio.h>

enum { GROUPS = 5, GROUP_SIZE = 256, ITEMS = GROUPS * GROUP_SIZE, BINS = 13, LAUNCHES = 3 };

struct Results {
  uint32_t prefix_sums[ITEMS];
  uint32_t bins[BINS];
  uint32_t reversed[ITEMS];
  uint64_t ballots[ITEMS];
  uint32_t positions[ITEMS];
  uint64_t sum, swapped_sum;
  uint32_t largest, parity;
  int32_t smallest;
};

__host__ __device__ uint32_t input(uint32_t i) { return (i + 1) * 2654435761u >> 9; }

__device__ uint32_t item() { return __builtin_amdgcn_workitem_id_x(); }
__device__ uint32_t global_item() {
  return __builtin_amdgcn_workgroup_id_x() * GROUP_SIZE + item();
}

__device__ void synchronize() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

__global__ void scan(Results *out) {
  __shared__ uint32_t sums[GROUP_SIZE];
  sums[item()] = input(global_item());
  for (uint32_t distance = 1; distance < GROUP_SIZE; distance *= 2) {
    synchronize();
    uint32_t earlier = item() >= distance ? sums[item() - distance] : 0;
    synchronize();
    sums[item()] += earlier;
  }
  out->prefix_sums[global_item()] = sums[item()];
}

__global__ void histogram(Results *out) {
  extern __shared__ uint32_t bins[];
  if (item() < BINS)
    bins[item()] = 0;
  synchronize();
  __atomic_fetch_add(&bins[input(global_item()) % BINS], 1, __ATOMIC_RELAXED);
  synchronize();
  if (item() < BINS)
    __atomic_fetch_add(&out->bins[item()], bins[item()], __ATOMIC_RELAXED);
}

__global__ void across_lanes(Results *out) {
  uint32_t i = global_item();
  out->reversed[i] = __builtin_amdgcn_ds_bpermute(4 * (63 - i % 64), input(i));
  out->ballots[i] = __builtin_amdgcn_ballot_w64(input(i) & 4);
}

__global__ void atomics(Results *out) {
  uint32_t value = input(global_item());
  __atomic_fetch_add(&out->sum, uint64_t(value) << 20, __ATOMIC_RELAXED);
  __atomic_fetch_max(&out->largest, value, __ATOMIC_ACQ_REL);
  __atomic_fetch_min(&out->smallest, int32_t(value << 9), __ATOMIC_RELAXED);
  __atomic_fetch_xor(&out->parity, value, __ATOMIC_SEQ_CST);
  if (value % 16)
    return;
  uint64_t seen = 0;
  while (!__atomic_compare_exchange_n(&out->swapped_sum, &seen, seen + value, false,
                                      __ATOMIC_RELAXED, __ATOMIC_RELAXED))
    ;
}

__global__ void in_three_dimensions(Results *out) {
  uint32_t x = __builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() + item();
  uint32_t y = __builtin_amdgcn_workgroup_id_y() * 4 + __builtin_amdgcn_workitem_id_y();
  uint32_t z = __builtin_amdgcn_workgroup_id_z() * 2 + __builtin_amdgcn_workitem_id_z();
  out->positions[x + 20 * y + 160 * z] = x | y << 8 | z << 16;
}

static int agreed;

#define CHECK(found, expected) check(#found, found, expected)

static void check(const char *name, uint64_t found, uint64_t expected) {
  if (found == expected)
    agreed++;
  else
    printf("%s is %#lx, not %#lx\n", name, found, expected);
}

int main() {
  static Results found, expected;
  Results *device;
  if (hipMalloc((void **)&device, sizeof found) || hipMemset(device, 0, sizeof found))
    return 1;
  scan<<<GROUPS, GROUP_SIZE>>>(device);
  across_lanes<<<GROUPS, GROUP_SIZE>>>(device);
  in_three_dimensions<<<dim3(2, 2, 4), dim3(10, 4, 2)>>>(device);
  for (int launch = 0; launch < LAUNCHES; launch++) {
    histogram<<<GROUPS, GROUP_SIZE, sizeof found.bins>>>(device);
    atomics<<<GROUPS, GROUP_SIZE>>>(device);
  }
  if (hipMemcpy(&found, device, sizeof found, hipMemcpyDeviceToHost))
    return 1;

  uint32_t prefix_sum = 0;
  for (uint32_t i = 0; i < ITEMS; i++) {
    uint32_t value = input(i);
    prefix_sum = (i % GROUP_SIZE ? prefix_sum : 0) + value;
    uint64_t ballot = 0;
    for (uint32_t lane = 0; lane < 64; lane++)
      ballot |= uint64_t(input(i / 64 * 64 + lane) >> 2 & 1) << lane;
    CHECK(found.prefix_sums[i], prefix_sum);
    CHECK(found.reversed[i], input(i ^ 63));
    CHECK(found.ballots[i], ballot);
    CHECK(found.positions[i], i % 20 | i / 20 % 8 << 8 | i / 160 << 16);
    expected.bins[value % BINS] += LAUNCHES;
    expected.sum += uint64_t(value) * LAUNCHES << 20;
    expected.swapped_sum += value % 16 ? 0 : value * LAUNCHES;
    expected.parity ^= value;
    __atomic_fetch_max(&expected.largest, value, __ATOMIC_RELAXED);
    __atomic_fetch_min(&expected.smallest, int32_t(value << 9), __ATOMIC_RELAXED);
  }
  for (int bin = 0; bin < BINS; bin++)
    CHECK(found.bins[bin], expected.bins[bin]);
  CHECK(found.sum, expected.sum);
  CHECK(found.swapped_sum, expected.swapped_sum);
  CHECK(found.parity, expected.parity);
  CHECK(found.largest, expected.largest);
  CHECK(found.smallest, expected.smallest);
  printf("%d results agree\n", agreed);
}
