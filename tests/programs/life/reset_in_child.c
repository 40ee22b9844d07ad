// The parent works 5 times. Its child resets the counters and works 8 times, so that its only
// counter ends above the value that it was forked with.
#include <sys/wait.h>
#include <unistd.h>

void __llvm_profile_reset_counters(void);

void work(void) {}

__attribute__((no_profile_instrument_function)) int main(void) {
  for (int i = 0; i < 5; i++)
    work();
  if (fork() == 0) {
    __llvm_profile_reset_counters();
    for (int i = 0; i < 8; i++)
      work();
    _exit(0);
  }
  wait(0);
}
