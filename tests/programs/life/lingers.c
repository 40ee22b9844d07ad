// Added to a program or a library, this keeps it waiting after its runtime has written its profile.
#include <stdio.h>

// The lowest priority runs after the handlers of `atexit`.
__attribute__((destructor(101))) static void linger(void) {
  puts("merged");
  fflush(stdout);
  while (getchar() != EOF) {
  }
}
