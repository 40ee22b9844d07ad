// Two builds with different values of FLAVOUR have the same functions, records and size.
#ifndef FLAVOUR
#define FLAVOUR 1
#endif

int plugin_work(void) { return FLAVOUR; }
