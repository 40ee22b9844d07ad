// Calls `third` 10 times, of which 4 take the branch.
static int hits;

void third(int i) {
  if (i % 3 == 0 && i < 100)
    hits++;
}

int main(void) {
  for (int i = 0; i < 10; i++)
    third(i);
  return hits != 4;
}
