// Makes a library of functions.c count one pass in each program that loads it.
void pass(void);

__attribute__((constructor)) static void at_load(void) { pass(); }
