// A pre-fork server that plays its own clients. It warms up with 1,000 requests before it forks.
// Each line of input is an order, which it answers with "done":
//
//   N        have the workers handle N requests
//   reload   start new workers, and retire the old ones
//   churn    reload again and again, until there is more input
//
// A comment with "runs" gives a line's count for the orders 100, reload and 130.
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WORKERS = 3 };
static int requests = -1, replies[2];
static volatile int sink;

__attribute__((noinline)) void get(void) { sink = 1; }
__attribute__((noinline)) void put(void) { sink = 2; }
static void (*volatile methods[])(void) = {get, put};

__attribute__((noinline)) void handle(int method) {
  methods[method](); // runs 230
}

static void say(const char *line) {
  puts(line);
  fflush(stdout);
}

static void send_byte(int to, char byte) {
  if (write(to, &byte, 1) != 1)
    abort();
}

static int next_byte(int from) {
  char byte;
  return read(from, &byte, 1) == 1 ? byte : -1;
}

static void work(int queue) {
  send_byte(replies[1], 0); // runs 3
  for (;;) {
    int method = next_byte(queue);
    if (method < 0)
      break;
    handle(method);           // runs 230
    send_byte(replies[1], 0); // runs 230
  }
  close(queue); // runs 3
  exit(0);
}

static void reload(void) {
  int queue[2], old = requests;
  if (pipe(queue) != 0)
    abort();
  for (int index = 0; index < WORKERS; index++) {
    if (fork() == 0) {
      close(old); // runs 3
      close(queue[1]);
      work(queue[0]);
    }
    next_byte(replies[0]); // runs 3
  }
  close(queue[0]); // runs 1
  close(old);
  requests = queue[1];
  for (int index = 0; old != -1 && index < WORKERS; index++)
    wait(NULL);
}

int main(void) {
  if (pipe(replies) != 0)
    abort();
  for (int index = 0; index < 1000; index++)
    handle(1); // runs 0
  reload();    // runs 0
  say("up");   // runs 0
  char line[32];
  while (fgets(line, sizeof line, stdin)) {
    if (!strcmp(line, "reload\n"))
      reload(); // runs 1
    if (!strcmp(line, "churn\n"))
      while (poll(&(struct pollfd){.events = POLLIN}, 1, 0) == 0)
        reload(); // runs 0
    // Every tenth is a `put`.
    for (int index = 0; index < atoi(line); index++) {
      send_byte(requests, index % 10 == 0);
      next_byte(replies[0]);
    }
    say("done"); // runs 3
  }
  close(requests); // runs 0
  while (wait(NULL) > 0)
    continue;
}
