// Resets its counters, and then says where the function for that is.
#include <stdio.h>
#include <unistd.h>

void __llvm_profile_reset_counters(void);

static int tell(void) {
  return dprintf(1, "reset %d %lu\n", getpid(), (unsigned long)__llvm_profile_reset_counters);
}

int plugin_work(void) {
  __llvm_profile_reset_counters();
  return tell();
}
