// Preloaded, it moves the wall clock by the seconds in the file `clock`, whenever that changes.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
  int result = syscall(SYS_clock_gettime, clock, time);
  if (result == 0 && clock == CLOCK_REALTIME) {
    char text[32] = {0};
    int file = open("clock", O_RDONLY | O_CLOEXEC);
    if (file >= 0 && read(file, text, sizeof text - 1) > 0)
      time->tv_sec += atol(text);
    if (file >= 0)
      close(file);
  }
  return result;
}
