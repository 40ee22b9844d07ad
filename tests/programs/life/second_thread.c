// Linked with untrace.c. A second thread says whether it is traced, works three times, and does
// what the first argument says. The second argument is a program or a library.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int is_traced(void);
void *take_signals(void *);

void work(void) {}

static char **words;
static pthread_t first;
static sem_t has_said;
// No search of the code finds these.
static volatile long clone_call = SYS_clone, exec_call = SYS_execve;

static void say_if_traced(void) { dprintf(1, is_traced() ? "traced\n" : "untraced\n"); }

static int child(void *unused) {
  work();
  work();
  _exit(unused != NULL);
}

static void handle(int signal) {}

// The file has how often the loop has got past its call.
static void *spin(void *shared) {
  for (;;) {
    work();
    ++*(volatile long *)shared;
  }
}

static void start_spinning(void) {
  FILE *file = fopen("spins", "w+");
  pthread_t thread;
  if (ftruncate(fileno(file), 8))
    abort();
  volatile long *shared = mmap(NULL, 8, PROT_WRITE | PROT_READ, MAP_SHARED, fileno(file), 0);
  pthread_create(&thread, NULL, spin, (void *)shared);
  while (*shared < 1000) {
  }
}

#define WAY(name) if (!strcmp(words[1], name))

static void *act(void *unused) {
  static char stack[1 << 16];
  char *next[] = {words[2], NULL};
  pid_t pid;
  say_if_traced();
  sem_post(&has_said);
  work(), work(), work();
  WAY("fork") { fork() || child(NULL); }
  WAY("forks") {
    for (int round = 0; round < 5; round++) {
      // A child's end would be a signal that it ignores.
      signal(SIGCHLD, handle);
      fork() || child(NULL);
      take_signals(NULL);
    }
  }
  WAY("clone") { clone(child, stack + sizeof stack, SIGCHLD, NULL); }
  WAY("vfork") { vfork() || execv(*next, next); }
  WAY("spawn") { posix_spawn(&pid, *next, NULL, NULL, next, environ); }
  WAY("system") { pid = system(*next); }
  WAY("popen") { pclose(popen(*next, "r")); }
  WAY("exec") { execv(*next, next); }
  WAY("unseen-fork") { syscall(clone_call, SIGCHLD, 0, 0, 0, 0) || child(NULL); }
  WAY("unseen-exec") { syscall(exec_call, *next, next, environ); }
  WAY("library") {
    void *library = dlopen(*next, RTLD_NOW);
    say_if_traced();
    ((void (*)(void))dlsym(library, "enter"))();
    dlclose(library);
  }
  WAY("stop") {
    raise(SIGSTOP);
    fork() || child(NULL);
  }
  WAY("ignore") {
    // While the first thread is in a stop, this one takes the signal, and the tracer hears nothing.
    while (!is_traced())
      kill(getpid(), SIGWINCH);
    setenv("SIGNALS", "5000", 1);
    take_signals(NULL);
    say_if_traced();
  }
  if (words[2] && !strcmp(words[2], "spinning"))
    start_spinning();
  WAY("exit") { exit(0); }
  WAY("_exit") { _exit(0); }
  WAY("fail") { _exit(7); }
  WAY("crash") { *(volatile int *)NULL = 0; }
  WAY("outlast") {
    pthread_join(first, NULL);
    work();
    raise(SIGKILL);
  }
  WAY("kill") { raise(SIGKILL); }
  while (waitpid(-1, NULL, __WALL) > 0) {
  }
  return unused;
}

int main(int count, char **arguments) {
  pthread_t thread;
  words = arguments;
  first = pthread_self();
  sem_init(&has_said, 0, 0);
  if (count < 2 || pthread_create(&thread, NULL, act, NULL))
    abort();
  WAY("outlast") {
    sem_wait(&has_said);
    pthread_exit(NULL);
  }
  pthread_join(thread, NULL);
}
