// `work` runs 3 times, the counters are reset, and it runs 7 times. A child, born with those 7,
// resets them too, runs it 9 times, and becomes another program.
#include <sys/wait.h>
#include <unistd.h>

void __llvm_profile_reset_counters(void);

volatile int sink;

__attribute__((noinline)) void work(void) { sink++; }

static void repeat(int times) {
  for (int i = 0; i < times; i++)
    work();
}

int main(void) {
  repeat(3);
  __llvm_profile_reset_counters();
  repeat(7);
  if (fork() == 0) {
    __llvm_profile_reset_counters();
    repeat(9);
    execl("/bin/true", "true", (char *)0);
  }
  wait(0);
}
