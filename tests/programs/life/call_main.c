// `call_main LIBRARY` loads a library once it has read a line, and calls the library's `main`.
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **words) {
  puts("waiting");
  fflush(stdout);
  getchar();
  void *library = count > 1 ? dlopen(words[1], RTLD_NOW) : NULL;
  return library ? ((int (*)(void))dlsym(library, "main"))() : 2;
}
