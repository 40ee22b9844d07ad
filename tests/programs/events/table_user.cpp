// Opens the library that table.cpp gives, calls it and closes it, twice.
#include <cstddef>
#include <dlfcn.h>

__attribute__((noinline)) static void from_deeper(int (*synchronize)()) {
  volatile char room[64] = {};
  room[0] = room[1] + synchronize();
}

int main(int, char **argv) {
  for (int round = 0; round < 2; round++) {
    void *library = dlopen(argv[1], RTLD_NOW), *address;
    auto allocate = reinterpret_cast<int (*)(void **, size_t)>(dlsym(library, "hipMalloc"));
    auto release = reinterpret_cast<int (*)(void *)>(dlsym(library, "hipFree"));
    auto synchronize = reinterpret_cast<int (*)()>(dlsym(library, "hipDeviceSynchronize"));
    allocate(&address, 24);
    release(address);
    try {
      allocate(&address, 0);
    } catch (int) {
      from_deeper(synchronize);
    }
    dlclose(library);
  }
}
