// Says "up" and waits for the end of its input. It uses no libc, so that building it with -m32
// needs no 32-bit libraries.
enum { EXIT = 1, READ = 3, WRITE = 4 };

static int call(int number, int first, const void *second, int third) {
  __asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(third) : "memory");
  return number;
}

void _start(void) {
  char byte = 0;
  call(WRITE, 1, "up\n", 3);
  while (call(READ, 0, &byte, 1) > 0)
    continue;
  call(EXIT, 0, 0, 0);
}
