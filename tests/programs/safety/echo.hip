// One kernel runs throughout, and answers each line of input: it calls `answer` once, and the
// program prints "answered" and the number. At the end of the input it ends.
#include "mini_hip.h"
#include <stdio.h>
#include <unistd.h>

struct Mailbox {
  unsigned asked, answered;
};
enum : unsigned { END = ~0u };

extern "C" {
__device__ void answer(Mailbox *mailbox, unsigned number) {
  __atomic_store_n(&mailbox->answered, number, __ATOMIC_RELAXED);
}

__global__ void echo(Mailbox *mailbox) {
  for (unsigned last = 0, asked;
       (asked = __atomic_load_n(&mailbox->asked, __ATOMIC_RELAXED)) != END;)
    if (asked != last)
      answer(mailbox, last = asked);
}
}

int main() {
  Mailbox *mailbox;
  setlinebuf(stdout);
  if (hipHostMalloc((void **)&mailbox, sizeof *mailbox))
    return 1;
  *mailbox = {};
  echo<<<1, 1>>>(mailbox);
  for (unsigned number = 1; getchar() != EOF; number++) {
    __atomic_store_n(&mailbox->asked, number, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&mailbox->answered, __ATOMIC_SEQ_CST) != number)
      usleep(100);
    printf("answered %u.\n", number);
  }
  __atomic_store_n(&mailbox->asked, END, __ATOMIC_SEQ_CST);
  return hipDeviceSynchronize();
}
