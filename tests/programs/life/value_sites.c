// Gives a function a value site while it runs, once it has read a line.
#include <stdint.h>
#include <stdio.h>

void *__llvm_profile_begin_data(void);
void __llvm_profile_set_num_value_sites(void *record, uint32_t kind, uint16_t sites);
void __llvm_profile_instrument_target(uint64_t value, void *record, uint32_t site);

enum { MEMORY_SIZE = 1 };

int main(void) {
  puts("up");
  fflush(stdout);
  getchar();
  __llvm_profile_set_num_value_sites(__llvm_profile_begin_data(), MEMORY_SIZE, 1);
  __llvm_profile_instrument_target(42, __llvm_profile_begin_data(), 0);
  puts("added");
  fflush(stdout);
  getchar();
}
