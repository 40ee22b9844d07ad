// The benchmark's host target, linked with functions.c. See orders.h.
#define _GNU_SOURCE
#include "orders.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

void pass(void);
int __llvm_profile_write_file(void);
const char *__llvm_profile_get_filename(void);
char *__llvm_profile_begin_counters(void);

enum { MOST = 10000 };
static void *libraries[MOST];
static int loaded;
static long exit_began;
static pthread_barrier_t barrier;

// Spins until there is input, and gives the longest time for which it did not run.
static long longest_gap(void) {
  struct pollfd input = {.events = POLLIN};
  long longest = 1, stopped = stops(), last = now();
  answer(0, 0);
  for (int is_over = 0; !is_over;) {
    is_over = poll(&input, 1, 0) == 1;
    long time = now();
    longest = time - last > longest ? time - last : longest;
    last = time;
  }
  answer(longest, stops() - stopped);
  return longest;
}

static void load(void) {
  char path[32];
  snprintf(path, sizeof path, "./%d.so", loaded);
  void *library = libraries[loaded++] = dlopen(path, RTLD_NOW);
  CHECK(library);
  ((void (*)(void))dlsym(library, "pass"))();
}

static void *nothing(void *unused) { return unused; }

static void *meet_others(void *unused) {
  pthread_barrier_wait(&barrier);
  return unused;
}

static void run_threads(long count, void *(*body)(void *)) {
  static pthread_t threads[MOST];
  for (long index = 0; index < count; index++)
    CHECK(pthread_create(&threads[index], NULL, body, NULL) == 0);
  for (long index = 0; index < count; index++)
    pthread_join(threads[index], NULL);
}

static void await_end(int pipe) {
  char byte;
  _exit(read(pipe, &byte, 1));
}

// The children are all alive at once.
static void run_children(long count) {
  int ends[2];
  CHECK(pipe(ends) == 0);
  for (long index = 0; index < count; index++) {
    if (fork() == 0) {
      close(ends[1]);
      await_end(ends[0]);
    }
  }
  close(ends[0]);
  close(ends[1]);
  for (long index = 0; index < count; index++)
    CHECK(wait(NULL) > 0);
}

static void ignore(int signal) { (void)signal; }

static void tell_exit_time(void) { answer(now() - exit_began, 0); }

// The daemon's watch looks further into a call that returns 0 than into one that returns 1.
static void call_kernel(long pairs) {
  int zeros = open("/dev/zero", O_RDONLY);
  for (char byte; pairs > 0; pairs--)
    CHECK(read(zeros, &byte, 1) == 1 && lseek(zeros, 0, SEEK_SET) == 0);
  close(zeros);
}

// Takes the orders from now on, while the first thread waits.
static void *take_over(void *unused) {
  answer(1, 0);
  take_orders((char *[]){NULL});
  exit(0);
  return unused;
}

#define ORDER(name) if (!strcmp(order, name))
#define REPEAT(name) ORDER(name) for (long index = 0; index < number; index++)

static long obey(const char *order, long number) {
  REPEAT("pass") { pass(); }
  REPEAT("load") { load(); }
  REPEAT("unload") { dlclose(libraries[--loaded]); }
  REPEAT("reload") {
    load();
    dlclose(libraries[--loaded]);
  }
  ORDER("aside") {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, take_over, NULL) == 0);
    pthread_join(thread, NULL);
  }
  REPEAT("thread") { run_threads(1, nothing); }
  REPEAT("fork") { run_children(1); }
  ORDER("signal") { signal(SIGUSR1, ignore); }
  REPEAT("signal") { raise(SIGUSR1); }
  ORDER("threads") {
    pthread_barrier_init(&barrier, NULL, number);
    run_threads(number, meet_others);
  }
  ORDER("children") { run_children(number); }
  ORDER("calls") { call_kernel(number / 2); }
  ORDER("spin") { return longest_gap(); }
  ORDER("counters") { return (long)__llvm_profile_begin_counters(); }
  ORDER("write") {
    // The runtime appends.
    unlink(__llvm_profile_get_filename());
    CHECK(__llvm_profile_write_file() == 0);
  }
  ORDER("exit") {
    atexit(tell_exit_time);
    exit_began = now();
    exit(0);
  }
  ORDER("vanish") {
    answer(now(), 0);
    _exit(0);
  }
  return 0;
}

int main(int count, char **words) { take_orders(words + (count > 0)); }
