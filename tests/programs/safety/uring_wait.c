// Submits and waits in one call of io_uring_enter, while a child ends and ignored
// signals keep coming. With an argument it waits for its input instead, and sends no signal.
#define _GNU_SOURCE
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

// The compilers' sysroots are older than io_uring.
enum { SETUP = 425, ENTER = 426, GETEVENTS = 1, EXT_ARG = 8 };
enum { NOP = 0, POLL_ADD = 6, TIMEOUT = 11, SQES = 0x10000000 };
enum { SQ_TAIL = 11, SQ_ARRAY = 16, CQ_HEAD = 20, CQ_TAIL = 21, FEATURES = 5 };
enum { HAS_EXT_ARG = 1 << 8, MILLISECONDS = 300 };

struct entry {
  uint8_t opcode, flags[3];
  int32_t descriptor;
  uint64_t offset, address;
  uint32_t length, events;
  uint64_t rest[4];
};

static uint32_t parameters[30];
static char *rings;
static struct entry *entries;
static int ring;

void work(void) {}

static _Atomic uint32_t *field(int index) { return (void *)(rings + parameters[index]); }

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static void submit_and_wait(const char *name, struct entry entry, long least, uint64_t *argument) {
  entries[0] = entry;
  field(SQ_ARRAY)[*field(SQ_TAIL) % parameters[0]] = 0;
  ++*field(SQ_TAIL);
  double began = now();
  register long flags __asm__("r10") = GETEVENTS | (argument ? EXT_ARG : 0);
  register void *extra __asm__("r8") = argument;
  register long bytes __asm__("r9") = argument ? 24 : 0;
  long result = ENTER, to_submit = 1;
  __asm__ volatile("syscall"
                   : "+a"(result), "+S"(to_submit)
                   : "D"((long)ring), "d"(least), "r"(flags), "r"(extra), "r"(bytes)
                   : "rcx", "r11", "memory");
  printf("%s: %ld of %ld submitted, %u complete%s\n", name, result, to_submit,
         *field(CQ_TAIL) - *field(CQ_HEAD),
         entry.opcode != POLL_ADD && now() - began < MILLISECONDS ? ", early" : "");
  *field(CQ_HEAD) = *field(CQ_TAIL);
  work();
}

static void on_signal(int signal) { (void)signal; }

int main(int count, char **words) {
  (void)words;
  setlinebuf(stdout);
  if ((ring = syscall(SETUP, 8, parameters)) < 0)
    return puts("no io_uring") < 0;
  rings = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, 0);
  entries = mmap(NULL, 8 * sizeof *entries, PROT_READ | PROT_WRITE, MAP_SHARED, ring, SQES);
  pid_t parent = getpid();
  struct entry input = {.opcode = POLL_ADD, .events = POLLIN};
  if (count > 1) {
    printf("pid %d\n", parent);
    submit_and_wait("input", input, 1, NULL);
    return 0;
  }

  if (fork() == 0) {
    while (usleep(10000) == 0 && getppid() == parent)
      kill(parent, SIGCHLD);
    _exit(0);
  }
  if (fork() == 0)
    _exit(usleep(MILLISECONDS * 300));
  struct timespec time = {0, MILLISECONDS * 1000000};
  struct entry timeout = {.opcode = TIMEOUT, .address = (uintptr_t)&time, .length = 1};
  submit_and_wait("timeout", timeout, 1, NULL);

  // The second completion never comes, so the call's own timeout must end it.
  uint64_t limit[3] = {0, 0, (uintptr_t)&time};
  if (parameters[FEATURES] & HAS_EXT_ARG)
    submit_and_wait("limit", (struct entry){.opcode = NOP}, 2, limit);

  sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
  ualarm(MILLISECONDS * 1000, 0);
  int never[2];
  input.descriptor = pipe(never) == 0 ? never[0] : -1;
  submit_and_wait("handler", input, 1, NULL);
}
