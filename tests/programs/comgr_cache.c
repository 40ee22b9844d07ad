// Preloaded on an emulated processor, where HIP takes 15 s at every start to compile its own
// kernels. It keeps what each step of that gives in the folder $COMGR_CACHE, so HIP loads the same
// code object as without it. ROCm 7's own cache serves only the user who filled it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Each of comgr's objects is a handle of 64 bits, and each call returns 0 for success.
typedef uint64_t Handle;
#define CALL(name, ...) ((int (*)(...))libc_dlsym()(comgr, "amd_comgr_" #name))(__VA_ARGS__)

enum { SOURCE = 1, PRECOMPILED_HEADER = 3, BITCODE = 6, RELOCATABLE = 7, EXECUTABLE = 8 };
static const int kinds[] = {SOURCE, BITCODE, RELOCATABLE, EXECUTABLE};

struct Entry {
  int kind;
  char name[256];
  size_t size;
};

static void *comgr;

static void *(*libc_dlsym(void))(void *, const char *) {
  return dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
}

static size_t count(Handle set, int kind) {
  size_t found = 0;
  CALL(action_data_count, set, kind, &found);
  return found;
}

static void write_set(Handle set, FILE *file) {
  for (const int *kind = kinds; kind < kinds + sizeof kinds / sizeof *kinds; kind++)
    for (size_t index = 0; index < count(set, *kind); index++) {
      struct Entry entry;
      memset(&entry, 0, sizeof entry);
      entry.kind = *kind;
      Handle data;
      size_t length;
      CALL(action_data_get_data, set, *kind, index, &data);
      CALL(get_data_name, data, &length, NULL);
      if (length < sizeof entry.name)
        CALL(get_data_name, data, &length, entry.name);
      CALL(get_data, data, &entry.size, NULL);
      char *bytes = malloc(entry.size);
      CALL(get_data, data, &entry.size, bytes);
      fwrite(&entry, sizeof entry, 1, file);
      fwrite(bytes, 1, entry.size, file);
      free(bytes);
      CALL(release_data, data);
    }
}

static void read_set(Handle set, FILE *file) {
  for (struct Entry entry; fread(&entry, sizeof entry, 1, file) == 1;) {
    char *bytes = malloc(entry.size);
    if (fread(bytes, 1, entry.size, file) != entry.size)
      abort();
    Handle data;
    CALL(create_data, entry.kind, &data);
    CALL(set_data, data, entry.size, bytes);
    CALL(set_data_name, data, entry.name);
    CALL(data_set_add, set, data);
    CALL(release_data, data);
    free(bytes);
  }
}

// FNV-1a of the target and the inputs. HIP's options follow from the target.
static uint64_t key(Handle info, Handle inputs) {
  char target[256] = "", *bytes;
  size_t size;
  CALL(action_info_get_isa_name, info, &size, NULL);
  if (size < sizeof target)
    CALL(action_info_get_isa_name, info, &size, target);
  FILE *stream = open_memstream(&bytes, &size);
  fputs(target, stream);
  write_set(inputs, stream);
  fclose(stream);
  uint64_t hash = 0xcbf29ce484222325;
  for (size_t at = 0; at < size; at++)
    hash = (hash ^ (unsigned char)bytes[at]) * 0x100000001b3;
  free(bytes);
  return hash;
}

static int do_action(int action, Handle info, Handle inputs, Handle results) {
  char path[PATH_MAX], draft[PATH_MAX + 16];
  snprintf(path, sizeof path, "%s/%d-%lx", getenv("COMGR_CACHE"), action, key(info, inputs));
  FILE *file = fopen(path, "re");
  if (file) {
    read_set(results, file);
    return fclose(file);
  }
  int status = CALL(do_action, action, info, inputs, results);
  snprintf(draft, sizeof draft, "%s.%d", path, getpid());
  // The step that only adds a header is quick.
  if (status == 0 && !count(results, PRECOMPILED_HEADER) && (file = fopen(draft, "wxe"))) {
    write_set(results, file);
    if (fclose(file) == 0)
      rename(draft, path);
  }
  return status;
}

void *dlsym(void *library, const char *name) {
  if (strcmp(name, "amd_comgr_do_action") == 0) {
    comgr = library;
    return do_action;
  }
  // RTLD_NEXT goes by the return address.
  __attribute__((musttail)) return libc_dlsym()(library, name);
}
