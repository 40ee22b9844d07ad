// A server with a thread for each connection, which answers each request with a checksum. The order
// `listen` gives its port on the loopback interface. See orders.h.
#define _GNU_SOURCE
#include "orders.h"
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdint.h>
#include <unistd.h>

enum { ROUNDS = 1000 };
static int listener;

static uint64_t handle(uint64_t request) {
  for (int round = 0; round < ROUNDS; round++)
    request = request * 6364136223846793005 + 1;
  return request;
}

static void *converse(void *descriptor) {
  int connection = (intptr_t)descriptor;
  setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  for (uint64_t word; recv(connection, &word, sizeof word, MSG_WAITALL) == sizeof word;) {
    word = handle(word);
    CHECK(write(connection, &word, sizeof word) == sizeof word);
  }
  close(connection);
  return NULL;
}

static void start(void *(*body)(void *), intptr_t argument) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, body, (void *)argument) == 0);
  pthread_detach(thread);
}

static void *accept_all(void *unused) {
  for (;;) {
    int connection = accept(listener, NULL, NULL);
    CHECK(connection >= 0);
    start(converse, connection);
  }
  return unused;
}

static long obey(const char *order, long number) {
  if (strcmp(order, "listen"))
    return 0;
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  listener = socket(AF_INET, SOCK_STREAM, 0);
  CHECK(bind(listener, (struct sockaddr *)&address, sizeof address) == 0);
  CHECK(listen(listener, number) == 0);
  CHECK(getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0);
  start(accept_all, 0);
  return ntohs(address.sin_port);
}

int main(int count, char **words) { take_orders(words + (count > 0)); }
