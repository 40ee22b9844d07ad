// .fini is the last of a program's code, and the C library adds five bytes to it. With this, that
// code ends where a page does.
__asm__(".pushsection .fini, \"ax\"\n"
        ".balign 4096, 0x90\n"
        ".fill 4091, 1, 0x90\n"
        ".popsection");
