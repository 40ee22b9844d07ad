// Says that it runs, and at a line of input becomes the program that its arguments name.
#include <stdio.h>
#include <unistd.h>

int main(int count, char **arguments) {
  puts("running");
  fflush(stdout);
  getchar();
  return count < 2 || execv(arguments[1], arguments + 1);
}
