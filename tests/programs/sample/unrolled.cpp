// A loop that is unrolled four times, in a function whose linkage name is mangled.
namespace work {
volatile long sink;

__attribute__((noinline)) void unrolled(long n) {
#pragma unroll 4
  for (long i = 0; i < n; i++)
    sink = sink * 3;
}
} // namespace work

int main(int argc, char **) { work::unrolled(argc * 200000000L); }
