// Runs `split` once, and exits with the number of its arguments.
void split(void);

int main(int argc, char **argv) {
  (void)argv;
  split();
  return argc - 1;
}
