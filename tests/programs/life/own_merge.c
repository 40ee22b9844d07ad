// Calls work() 10 times, and has the runtime merge the file "own.profraw" in a way that the macro
// chooses: FILE_OBJECT, DESCRIPTOR, POINTER, LOCAL_POINTER or BUFFER.
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>

int __llvm_profile_set_file_object(FILE *file, int merges);
int __llvm_profile_merge_from_buffer(const char *profile, uint64_t size);
void __llvm_profile_set_filename(const char *name);

static volatile int sink;

__attribute__((noinline)) void work(void) { sink = 1; }

#ifdef POINTER
static int (*volatile set_file_object)(FILE *, int) = __llvm_profile_set_file_object;
#elif !defined(LOCAL_POINTER)
#define set_file_object __llvm_profile_set_file_object
#endif

int plugin_work(void) {
#ifdef LOCAL_POINTER
  int (*volatile set_file_object)(FILE *, int) = __llvm_profile_set_file_object;
#endif
  int descriptor = open("own.profraw", O_RDWR | O_CREAT, 0666);
#if defined(BUFFER)
  static _Alignas(8) char profile[1 << 16];
  size_t size = fread(profile, 1, sizeof profile, fdopen(descriptor, "rb"));
  if (size)
    __llvm_profile_merge_from_buffer(profile, size);
  remove("own.profraw");
  __llvm_profile_set_filename("own.profraw");
#elif defined(DESCRIPTOR)
  // The mode in which the runtime opens a pool, but here the merge comes much later.
  set_file_object(fdopen(descriptor, "r+b"), 1);
#else
  set_file_object(fdopen(descriptor, "r+"), 1);
#endif
  for (int times = 10; times--;)
    work();
  return 0;
}

int main(void) { return plugin_work(); }
