// A program takes orders, each a word and a number: from its arguments, then from its input. It
// answers each with the nanoseconds that it took, and how often its thread slept or was stopped.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#define CHECK(condition) ((condition) ? (void)0 : (fputs(#condition " failed\n", stderr), abort()))

// Returns the answer's first number, or 0 for the time that it took.
static long obey(const char *order, long number);

static long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

static long stops(void) {
  struct rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

static void answer(long value, long stopped) {
  printf("%ld %ld\n", value, stopped);
  fflush(stdout);
}

static void carry_out(const char *order, long number) {
  long stopped = stops(), start = now(), value = obey(order, number);
  long elapsed = now() - start;
  answer(value ? value : elapsed, stops() - stopped);
}

static void take_orders(char **words) {
  for (; words[0] && words[1]; words += 2)
    carry_out(words[0], atol(words[1]));
  char line[64], order[64];
  long number;
  while (fgets(line, sizeof line, stdin) && sscanf(line, "%s %ld", order, &number) == 2)
    carry_out(order, number);
}
