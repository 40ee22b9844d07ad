// MEGABYTES of code that never runs.
#define TEXT(number) #number
#define FILL(megabytes) ".fill " TEXT(megabytes) " << 18, 4, 0x02010403"

__asm__(".text\n" FILL(MEGABYTES));
