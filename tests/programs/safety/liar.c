// Poses as the HSA runtime: maps a code object, and lists it under any URI in a
// list that is a cycle and has a second entry that points nowhere.
#include <elf.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

struct r_debug _amdgpu_r_debug;

static char file[1 << 20], image[1 << 20] __attribute__((aligned(4096)));

void work(void) {}

int main(int count, char **words) {
  FILE *source = count == 3 ? fopen(words[1], "rb") : NULL;
  if (!source || !fread(file, 1, sizeof file, source))
    return 1;
  Elf64_Ehdr header;
  memcpy(&header, file, sizeof header);
  for (int index = 0; index < header.e_phnum; index++) {
    Elf64_Phdr part;
    memcpy(&part, file + header.e_phoff + index * sizeof part, sizeof part);
    if (part.p_type == PT_LOAD)
      memcpy(image + part.p_vaddr, file + part.p_offset, part.p_filesz);
  }
  struct link_map object = {.l_addr = (Elf64_Addr)image, .l_name = words[2]};
  struct link_map stray = {.l_addr = -1, .l_name = (char *)-1};
  object.l_next = &stray;
  stray.l_next = &object;
  _amdgpu_r_debug = (struct r_debug){.r_version = 1, .r_map = &object, .r_brk = 1};
  work();
  puts("listed");
  fflush(stdout);
  return getchar() != EOF;
}
