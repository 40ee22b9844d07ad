// A library built as libamdhip64 is from ROCm 6: each exported function jumps through a table that
// the first call fills. One calls another exported one, and one throws.
#include <cstddef>

extern "C" int hipDeviceSynchronize();

namespace {
volatile int calls;

__attribute__((noinline)) int allocate(void **address, size_t bytes) {
  *address = reinterpret_cast<void *>(0x1000);
  if (bytes == 0)
    throw 0;
  return 0;
}
__attribute__((noinline)) int synchronize() { return calls = calls + 1, 0; }
__attribute__((noinline)) int release(void *) { return hipDeviceSynchronize() + 3; }

struct Table {
  size_t size;
  int (*allocate)(void **, size_t);
  int (*synchronize)();
  int (*release)(void *);
};
} // namespace

__attribute__((noinline)) static void fill(Table *table) {
  *table = {sizeof *table, allocate, synchronize, release};
}

__attribute__((noinline)) static Table *get() {
  static Table storage;
  static Table *table = (fill(&storage), &storage);
  return table;
}

extern "C" int hipMalloc(void **address, size_t bytes) { return get()->allocate(address, bytes); }
extern "C" int hipDeviceSynchronize() { return get()->synchronize(); }
extern "C" int hipFree(void *address) { return get()->release(address); }
