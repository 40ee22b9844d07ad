// Ends within templates, a lambda, a method, macros and a call of several lines.
#include <string>
#include <unistd.h>

#define STOP_UNLESS(is_fine) stop_unless(is_fine)
#define RETURN_IF(condition)                                                                       \
  if (condition)                                                                                   \
  return

static int total;

static void stop_unless(bool is_fine) {
  if (!is_fine) // runs 3
    _exit(3);   // runs 1, in flight
  total++;      // runs 2
}

template <typename T> static void check(T value, std::string name, int scale) {
  RETURN_IF(value == 7);   // runs 3
  STOP_UNLESS(value != 2); // runs 3, in flight
  total += name.size();    // runs 2
  total *= scale;          // runs 2
}

struct Runner {
  std::string name = "a name that is too long to be kept in the string itself";
  void run(int rounds) {
    auto once = [&](int round) {
      check(round,              // runs 2, in flight
            name,               // runs 2
            round ? total : 1); // runs 2
      total++;                  // runs 1
    };
    for (int round = 1; round < rounds; round++) // runs 2
      once(round);                               // runs 2, in flight
    total++;                                     // runs 0
  }
};

int main() {
  Runner runner;        // runs 1
  check(1.5, "one", 1); // runs 1
  runner.run(5);        // runs 1, in flight
  return total;         // runs 0
}
