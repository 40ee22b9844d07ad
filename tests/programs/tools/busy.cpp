// Works until its input ends. It has 5 functions, with 8 front-end counters.
#include "busy.h"

int main() {
  say_running();
  while (!input_has_ended())
    warm();
}
