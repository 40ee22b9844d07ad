#include <stdio.h>
#include <unistd.h>

int main(void) { printf("user %d group %d\n", geteuid(), getegid()); }
