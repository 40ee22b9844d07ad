// From its first line of input to the end of its input, loads and unloads a
// plugin, starts threads and children, and takes signals. Then checks that each
// of these did what it should.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STATUS = 42, CHILD_STATUS = 7 };

static _Atomic long sent, received, urgent;

void work(void) {}

static void on_signal(int signal) { (signal == SIGRTMIN ? &received : &urgent)[0]++; }

// A patch holds a thread in another way where SIGURG is handled or blocked.
static void vary_sigurg(int round) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGURG);
  signal(SIGURG, round % 3 ? on_signal : SIG_DFL);
  sigprocmask(round % 3 == 1 ? SIG_BLOCK : SIG_UNBLOCK, &set, NULL);
}

// Real-time signals are queued, so each one that is sent must arrive.
static void *send_signals(void *unused) {
  for (int count = 0; count < 4; count++)
    sent += pthread_sigqueue(pthread_self(), SIGRTMIN, (union sigval){0}) == 0;
  sent += sigqueue(getpid(), SIGRTMIN, (union sigval){0}) == 0;
  return unused;
}

static void require(int is_so, const char *what) {
  if (!is_so) {
    printf("wrong: %s\n", what);
    exit(1);
  }
}

int main(int count, char **words) {
  require(count == 2, "usage: stress PLUGIN");
  setlinebuf(stdout);
  signal(SIGRTMIN, on_signal);
  printf("pid %d\n", getpid());
  getchar();
  puts("started");

  struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
  struct timespec pause = {0, 300000};
  int round = 0;
  for (; ppoll(&input, 1, &pause, NULL) <= 0; round++) {
    vary_sigurg(round);
    pthread_t sender;
    require(!pthread_create(&sender, NULL, send_signals, NULL), "a thread");
    void *plugin = dlopen(words[1], RTLD_NOW);
    require(plugin != NULL, "dlopen");
    work();
    ((void (*)(void))dlsym(plugin, "plugin_work"))();
    dlclose(plugin);
    pthread_join(sender, NULL);
    if (round % 4 == 3) {
      int status;
      pid_t child = fork();
      if (child == 0)
        _exit(CHILD_STATUS);
      require(waitpid(child, &status, WUNTRACED) == child, "waitpid");
      require(status == CHILD_STATUS << 8, "a child's status");
    }
  }
  vary_sigurg(2);
  require(urgent == 0, "a signal that nobody sent");
  require(received == sent, "the number of signals");
  sigset_t blocked;
  sigprocmask(SIG_BLOCK, NULL, &blocked);
  require(sigisemptyset(&blocked), "the signal mask");
  fprintf(stderr, "rounds %d\n", round);
  puts("right");
  return STATUS;
}
