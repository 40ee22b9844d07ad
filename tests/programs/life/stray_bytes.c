// Bytes that have the address of the runtime's merge function, or the distance to it, as a large
// file has by chance. None is a pointer or an operand. It needs -no-pie.
#define MERGE "__llvm_profile_merge_from_buffer"

__asm__(".section .rodata\n"
        ".balign 8\n"
        ".long " MERGE ", 1\n"
        ".byte 0xb8\n"
        ".long " MERGE "\n"
        ".byte 0xe8\n"
        ".long " MERGE " - . - 4\n"
        ".text");

// Each instruction loads a constant of eight bytes, in which another seems to start.
void stray(void) {
  __asm__(".byte 0x48, 0xb8, 0xb8\n"
          ".long " MERGE "\n"
          ".byte 1, 1, 1\n"
          ".byte 0x48, 0xb8, 0xe8\n"
          ".long " MERGE " - . - 4\n"
          ".byte 1, 1, 1" ::
              : "rax");
}
