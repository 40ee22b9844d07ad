// Prints "up", and then maps and unmaps memory without a pause.
#include <stdio.h>
#include <sys/mman.h>

int main(void) {
  puts("up");
  fflush(stdout);
  for (;;)
    munmap(mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1);
}
