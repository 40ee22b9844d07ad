// Leaves a compute construct by an exception and by longjmp, walks the stack from within one, and
// ends with one that returns. The constructs are written as GCC lowers them.
#include <csetjmp>
#include <cstdio>
#include <execinfo.h>

extern "C" void GOACC_parallel_keyed(int flags, void (*body)(void *), size_t count, void **data,
                                     size_t *sizes, unsigned short *kinds, ...);

static std::jmp_buf outside;

static void parallel(void (*body)(void *)) {
  GOACC_parallel_keyed(-1, body, 0, nullptr, nullptr, nullptr, 0);
}

int main() {
  try {
    parallel([](void *) { throw 7; });
  } catch (int thrown) {
    std::printf("caught %d\n", thrown);
  }
  if (!setjmp(outside))
    parallel([](void *) { std::longjmp(outside, 1); });
  parallel([](void *) {
    void *frames[32];
    std::printf("%d frames\n", backtrace(frames, 32));
  });
}
