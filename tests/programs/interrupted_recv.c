// Waits on a socket with a timeout, while a child sends it signals that it ignores.
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

// After that many signals, if ever, the child sends a byte.
static int receive(int signals, int seconds) {
  int sockets[2];
  socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
  struct timeval limit = {seconds, 0};
  setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  pid_t parent = getpid(), child = fork();
  if (child == 0) {
    while (signals-- && getppid() == parent && kill(parent, SIGWINCH) == 0)
      usleep(5000);
    _exit(write(sockets[1], "", 1) != 1);
  }
  char byte;
  int error = recv(sockets[0], &byte, 1, 0) == 1 ? 0 : errno;
  kill(child, SIGKILL);
  wait(NULL);
  return error;
}

int main(void) {
  printf("a few signals: %s\n", receive(20, 600) == 0 ? "data" : "failed");
  int error = receive(-1, 2);
  printf("endless signals: %s\n", error == EAGAIN || error == EINTR ? "ended" : "failed");
}
