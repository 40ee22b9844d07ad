// An executable with no code of its own: `main` comes from the library that it is linked to.
int main_is_in_library;
