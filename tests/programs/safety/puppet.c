// Obeys the words of its arguments, and then those of its input. It answers
// each word of the input with a line that starts with "did".
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static _Atomic int received[NSIG];

void work(void) {}

static void on_signal(int signal) {
  received[signal]++;
  if (signal == SIGINT || signal == SIGTERM || signal == SIGUSR1)
    if (write(STDOUT_FILENO, "signalled\n", 10) < 0)
      abort();
}

// A handler that waits for a line, far down its stack.
static void linger(int signal) {
  char line[1 << 20] = {signal};
  if (write(STDOUT_FILENO, "lingering\n", 10) < 0 || read(STDIN_FILENO, line, sizeof line) < 0)
    abort();
}

static void *use_plugin(void *path) {
  void *plugin = dlopen(path, RTLD_NOW);
  if (!plugin)
    abort();
  ((void (*)(void))dlsym(plugin, "plugin_work"))();
  dlclose(plugin);
  return NULL;
}

static void *end_at_once(void *unused) { return unused; }

static void *start_threads(void *unused) {
  for (;;) {
    pthread_t thread;
    pthread_create(&thread, NULL, end_at_once, NULL);
    pthread_join(thread, NULL);
  }
  return unused;
}

// Calls, for ever and in vain, the functions that an agent patches.
static void *hammer(void *unused) {
  for (char name[16];; fdopen(-1, "r+b")) {
    prctl(PR_GET_NAME, name);
    syscall(SYS_getppid);
  }
  return unused;
}

static void *await_signals(void *unused) {
  sigset_t all;
  sigfillset(&all);
  for (int signal; sigwait(&all, &signal) == 0 && signal != SIGRTMAX;)
    received[signal]++;
  return unused;
}

static int keep_memory(void *unused) { return pause() + !unused; }

static void forbid_signals_and_threads(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_tgkill, 1, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter))
    abort();
}

static void obey(char *word) {
  static pthread_t awaiting;
  char *value = strchr(word, '=');
  if (value)
    *value++ = 0;
  int number = value ? atoi(value) : 0;
  pthread_t thread;
  sigset_t all;
  sigfillset(&all);

  if (!strcmp(word, "work")) {
    while (number--)
      work();
  } else if (!strcmp(word, "plugin")) {
    use_plugin(value);
  } else if (!strcmp(word, "plugin-in-thread")) {
    pthread_create(&thread, NULL, use_plugin, value);
    pthread_join(thread, NULL);
  } else if (!strcmp(word, "churn")) {
    pthread_create(&thread, NULL, start_threads, NULL);
  } else if (!strcmp(word, "hammer")) {
    pthread_create(&thread, NULL, hammer, NULL);
  } else if (!strcmp(word, "await-signals")) {
    pthread_create(&awaiting, NULL, await_signals, NULL);
  } else if (!strcmp(word, "end-awaiting")) {
    pthread_kill(awaiting, SIGRTMAX);
    pthread_join(awaiting, NULL);
  } else if (!strcmp(word, "await-alarm")) {
    ualarm(100000, 0);
    sigwait(&all, &number);
    printf("await-alarm %d\n", number);
  } else if (!strcmp(word, "write")) {
    printf("write %zd\n", write(open(value, O_WRONLY), calloc(1, 1 << 20), 1 << 20));
  } else if (!strcmp(word, "unshare")) {
    // This does nothing, and fails if there is another thread.
    for (; number && unshare(CLONE_THREAD) == 0; number--)
      fdopen(-1, "r+b");
    printf("unshare %d\n", number);
  } else if (!strcmp(word, "linger")) {
    sigaction(number, &(struct sigaction){.sa_handler = linger, .sa_flags = SA_RESTART}, NULL);
  } else if (!strcmp(word, "dumpable")) {
    prctl(PR_SET_DUMPABLE, number);
  } else if (!strcmp(word, "no-new-privileges")) {
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  } else if (!strcmp(word, "sandbox")) {
    forbid_signals_and_threads();
  } else if (!strcmp(word, "block")) {
    sigprocmask(SIG_SETMASK, &all, NULL);
  } else if (!strcmp(word, "unblock")) {
    sigprocmask(SIG_UNBLOCK, &all, NULL);
  } else if (!strcmp(word, "handle")) {
    signal(number, on_signal);
  } else if (!strcmp(word, "raise")) {
    raise(number);
  } else if (!strcmp(word, "received")) {
    printf("received %d\n", received[number]);
  } else if (!strcmp(word, "pid")) {
    printf("pid %d\n", getpid());
  } else if (!strcmp(word, "policy")) {
    printf("policy %d\n", sched_getscheduler(0));
  } else if (!strcmp(word, "real-time")) {
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){number}))
      abort();
  } else if (!strcmp(word, "name")) {
    prctl(PR_SET_NAME, value);
  } else if (!strcmp(word, "leak")) {
    for (char *volatile lost; number--; lost = NULL)
      *(lost = malloc(77)) = 0;
  } else if (!strcmp(word, "check-leaks")) {
    void *check = dlsym(RTLD_DEFAULT, "__lsan_do_recoverable_leak_check");
    printf("leaks %d\n", ((int (*)(void))check)());
  } else if (!strcmp(word, "eat-memory")) {
    for (char *volatile block; (block = malloc(1 << 20));)
      memset(block, 1, 1 << 20);
  } else if (!strcmp(word, "system")) {
    printf("status %d\n", system(value));
  } else if (!strcmp(word, "fork")) {
    if (fork() == 0) {
      obey(value);
      exit(0);
    }
    wait(&number);
    printf("status %d\n", number);
  } else if (!strcmp(word, "lend-memory")) {
    printf("lend-memory %d\n",
           clone(keep_memory, (char *)malloc(1 << 16) + (1 << 16), CLONE_VM, NULL));
  } else if (!strcmp(word, "exec")) {
    execl(value, value, NULL);
  } else if (!strcmp(word, "work-at-exit")) {
    atexit(work);
  } else if (!strcmp(word, "exit")) {
    exit(number);
  } else if (!strcmp(word, "_exit")) {
    _exit(number);
  } else if (strcmp(word, "nothing")) {
    abort();
  }
}

int main(int count, char **words) {
  setlinebuf(stdout);
  for (int index = 1; index < count; index++)
    obey(words[index]);
  for (char word[4096]; scanf("%4095s", word) == 1;) {
    obey(word);
    printf("did %s\n", word);
  }
}
