// Lives the life that its arguments spell, one step after another:
//
//   work N          call work() N times        serve         do so for each number on stdin
//   say WORD        print a line               read          wait for a line on stdin
//   fork ... end    a child does these steps   join          wait for every child
//   thread ...      a new thread does the rest leave-first ...  the same, after the first has ended
//   exec ...        run the rest in a new image   spawn|vfork ... end   do so in a child
//   open PATH, call N, close                   use a plugin
//   mopen PATH      open it in a new namespace   swap   turn to the other of two plugins
//   raw-exec PATH   run it, in a way that nothing announces
//   atexit N, destructor N                     work at the exit
//   dump, write, reset                         call the profile runtime
//   spin N          start N threads that count for ever, in spin()
//   breed           for ever, fork children that live for a moment
//   outlive         wait for a child to end, and leave it a zombie
//   eat-memory      use memory until it is killed   pause   wait for a signal
//   lock-memory, setsid, bad-exec, raise N, abort, _exit, exit N
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef NO_RUNTIME
int __llvm_profile_dump(void);
int __llvm_profile_write_file(void);
void __llvm_profile_reset_counters(void);
#endif

static char *program;
static void *plugin, *other_plugin;
static int at_exit, in_destructor;
static pthread_t first_thread;
static volatile int sink;
// With the number in the code, the agent would find the call.
static volatile long unseen_exec = SYS_execve;

__attribute__((noinline)) void work(void) { sink = 1; }
__attribute__((noinline)) void spin(void) { sink = 2; }

static void work_times(int times) {
  while (times--)
    work();
}

static void work_at_exit(void) { work_times(at_exit); }
__attribute__((destructor)) static void work_in_destructor(void) { work_times(in_destructor); }

static void *spin_for_ever(void *unused) {
  for (;;)
    spin();
  return unused;
}

static void say(const char *line) {
  puts(line);
  fflush(stdout);
}

static char **matching_end(char **step) {
  for (int depth = 0;; step++) {
    depth += !strcmp(*step, "fork") || !strcmp(*step, "spawn") || !strcmp(*step, "vfork");
    if (!strcmp(*step, "end") && depth-- == 0)
      return step;
  }
}

static void *live(void *steps);

static void *live_after_first_thread(void *steps) {
  pthread_join(first_thread, NULL);
  return live(steps);
}

#define IS(word) (strcmp(name, word) == 0)

static void *live(void *steps) {
  pthread_t thread;
  char line[64];
  for (char **step = steps; *step;) {
    char *name = *step++;
    if (IS("work")) {
      work_times(atoi(*step++));
    } else if (IS("serve")) {
      for (; fgets(line, sizeof line, stdin) && atoi(line); say("served"))
        work_times(atoi(line));
    } else if (IS("say")) {
      say(*step++);
    } else if (IS("read")) {
      while (read(0, line, 1) == 1 && *line != '\n')
        continue;
    } else if (IS("fork")) {
      if (fork() != 0)
        step = matching_end(step) + 1;
    } else if (IS("end")) {
      break;
    } else if (IS("join")) {
      while (wait(NULL) > 0)
        continue;
    } else if (IS("outlive")) {
      waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOWAIT);
    } else if (IS("thread")) {
      pthread_create(&thread, NULL, live, step);
      pthread_join(thread, NULL);
    } else if (IS("leave-first")) {
      first_thread = pthread_self();
      pthread_create(&thread, NULL, live_after_first_thread, step);
      pthread_exit(NULL);
    } else if (IS("exec")) {
      step[-1] = program;
      execv(program, step - 1);
    } else if (IS("raw-exec")) {
      syscall(unseen_exec, *step, step, environ);
    } else if (IS("bad-exec")) {
      execl("/nonexistent", "", NULL);
    } else if (IS("spawn") || IS("vfork")) {
      pid_t child;
      step[-1] = program;
      if (IS("spawn")) {
        posix_spawn(&child, program, NULL, NULL, step - 1, environ);
      } else if (vfork() == 0) {
        work();
        execv(program, step - 1);
      }
      step = matching_end(step) + 1;
#ifndef NO_PLUGINS
    } else if (IS("open")) {
      if (!(plugin = dlopen(*step++, RTLD_NOW)))
        exit(90);
    } else if (IS("mopen")) {
      if (!(plugin = dlmopen(LM_ID_NEWLM, *step++, RTLD_NOW)))
        exit(90);
    } else if (IS("swap")) {
      void *current = plugin;
      plugin = other_plugin;
      other_plugin = current;
    } else if (IS("call")) {
      for (int times = atoi(*step++); times--;)
        ((int (*)(void))dlsym(plugin, "plugin_work"))();
    } else if (IS("close")) {
      dlclose(plugin);
#endif
    } else if (IS("atexit")) {
      at_exit = atoi(*step++);
      atexit(work_at_exit);
    } else if (IS("destructor")) {
      in_destructor = atoi(*step++);
#ifndef NO_RUNTIME
    } else if (IS("dump")) {
      __llvm_profile_dump();
    } else if (IS("write")) {
      __llvm_profile_write_file();
    } else if (IS("reset")) {
      __llvm_profile_reset_counters();
#endif
    } else if (IS("spin")) {
      for (int threads = atoi(*step++); threads--;)
        pthread_create(&thread, NULL, spin_for_ever, NULL);
    } else if (IS("breed")) {
      for (signal(SIGCHLD, SIG_IGN); fork() != 0;)
        usleep(2000);
      usleep(100000);
      _exit(0);
    } else if (IS("eat-memory")) {
      for (char *volatile block; (block = malloc(1 << 20));)
        memset(block, 1, 1 << 20);
    } else if (IS("lock-memory")) {
      if (mlockall(MCL_CURRENT | MCL_FUTURE) != 0)
        exit(92);
    } else if (IS("pause")) {
      pause();
    } else if (IS("setsid")) {
      setsid();
    } else if (IS("raise")) {
      raise(atoi(*step++));
    } else if (IS("abort")) {
      abort();
    } else if (IS("_exit")) {
      _exit(0);
    } else if (IS("exit")) {
      exit(atoi(*step));
    } else {
      fprintf(stderr, "unknown step %s\n", name);
      exit(91);
    }
  }
  exit(0);
}

int main(int count, char **words) {
  (void)count;
  (void)plugin;
  (void)other_plugin;
  program = words[0];
  live(words + 1);
}
