// Prints "waiting", then runs `split` and prints "done" for each line of stdin.
#include <stdio.h>

void split(void);

int main(void) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  puts("waiting");
  while (getchar() != EOF) {
    split();
    puts("done");
  }
}
