// Waits in calls that the kernel does not restart, while ignored signals and
// library loads keep coming. Each must end with its timeout, and not before.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { MILLISECONDS = 200 };

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static void report(const char *call, int result) {
  static double last;
  const char *outcome = result < 0 ? strerrorname_np(errno) : "0";
  // A socket's timeout is counted in ticks of the kernel's clock.
  const char *early = now() - last < MILLISECONDS - 10 ? " early" : "";
  if (call)
    printf("%s %s%s\n", call, outcome, early);
  last = now();
}

static void *keep_loading(void *path) {
  for (;; usleep(10000))
    dlclose(dlopen(path, RTLD_NOW));
}

static void on_signal(int signal) { (void)signal; }

int main(int count, char **words) {
  pid_t parent = getpid();
  if (count > 1) {
    pthread_t thread;
    pthread_create(&thread, NULL, keep_loading, words[1]);
  } else if (fork() == 0) {
    while (getppid() == parent && kill(parent, SIGCHLD) == 0)
      usleep(10000);
    return 0;
  }

  struct timespec timeout = {0, MILLISECONDS * 1000000};
  struct epoll_event event;
  int events = epoll_create1(0);
  report(NULL, 0);
  report("epoll_wait", epoll_wait(events, &event, 1, MILLISECONDS));

  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGUSR2);
  report("sigtimedwait", sigtimedwait(&set, NULL, &timeout));

  int semaphore = semget(IPC_PRIVATE, 1, 0600);
  struct sembuf take = {.sem_op = -1};
  report("semtimedop", semtimedop(semaphore, &take, 1, &timeout));
  semctl(semaphore, 0, IPC_RMID);

  int sockets[2];
  struct timeval limit = {0, MILLISECONDS * 1000};
  socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
  setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  report("recv", recv(sockets[0], &event, 1, 0));

  signal(SIGALRM, on_signal);
  ualarm(MILLISECONDS * 1000, MILLISECONDS * 1000);
  report("with a handler", epoll_wait(events, &event, 1, 600000));
}
