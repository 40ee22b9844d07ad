// Before main, moves segments of its own module to anonymous memory that may get huge pages. Each
// letter in $MOVE names a kind: t for text, d for data, r for what is read-only.
#define _GNU_SOURCE
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096, HUGE_PAGE = 2 << 20 };

// What was counted between the copy and the move would be lost.
#define UNCOUNTED __attribute__((no_profile_instrument_function))

UNCOUNTED static void move(size_t start, size_t end, int rights) {
  start &= -PAGE;
  size_t size = ((end + PAGE - 1) & -PAGE) - start;
  char *room = mmap(0, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  char *copy = room + (-(size_t)room & (HUGE_PAGE - 1));
  madvise(copy, size, MADV_HUGEPAGE);
  memcpy(copy, (void *)start, size);
  if (mprotect(copy, size, rights) ||
      mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED)
    abort();
}

UNCOUNTED static int move_if_own(struct dl_phdr_info *module, size_t size, void *kinds) {
  (void)size;
  const ElfW(Phdr) *first = module->dlpi_phdr, *end = first + module->dlpi_phnum;
  int is_own = 0;
  for (const ElfW(Phdr) *it = first; it < end; it++)
    is_own |= (size_t)move - module->dlpi_addr - it->p_vaddr < it->p_memsz;
  for (const ElfW(Phdr) *it = first; is_own && it < end; it++) {
    char kind = it->p_flags & PF_X ? 't' : it->p_flags & PF_W ? 'd' : 'r';
    int rights = PROT_READ | (kind == 't' ? PROT_EXEC : kind == 'd' ? PROT_WRITE : 0);
    size_t start = module->dlpi_addr + it->p_vaddr;
    if (it->p_type == PT_LOAD && strchr(kinds, kind))
      move(start, start + it->p_memsz, rights);
  }
  return is_own;
}

UNCOUNTED __attribute__((constructor)) static void move_at_start(void) {
  dl_iterate_phdr(move_if_own, getenv("MOVE"));
}
