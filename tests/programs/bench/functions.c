// 200 functions with ten counters each, or 20,000 with -DSTANDARD. Linking the object several times
// multiplies them.

typedef unsigned Function(unsigned);

#define BIT(n)                                                                                     \
  if (x >> n & 1)                                                                                  \
    ones++;
#define ONE(id)                                                                                    \
  static unsigned counted_##id(unsigned x) {                                                       \
    unsigned ones = 0;                                                                             \
    BIT(0) BIT(1) BIT(2) BIT(3) BIT(4) BIT(5) BIT(6) BIT(7) BIT(8) return ones;                    \
  }                                                                                                \
  __attribute__((used, section("functions"))) static Function *entry_##id = counted_##id;

// clang-format off
#define TEN(id) ONE(id##0) ONE(id##1) ONE(id##2) ONE(id##3) ONE(id##4) \
                ONE(id##5) ONE(id##6) ONE(id##7) ONE(id##8) ONE(id##9)
#define HUNDRED(id) TEN(id##0) TEN(id##1) TEN(id##2) TEN(id##3) TEN(id##4) \
                    TEN(id##5) TEN(id##6) TEN(id##7) TEN(id##8) TEN(id##9)
#define THOUSAND(id) HUNDRED(id##0) HUNDRED(id##1) HUNDRED(id##2) HUNDRED(id##3) HUNDRED(id##4) \
                     HUNDRED(id##5) HUNDRED(id##6) HUNDRED(id##7) HUNDRED(id##8) HUNDRED(id##9)
#define TEN_THOUSAND(id) THOUSAND(id##0) THOUSAND(id##1) THOUSAND(id##2) THOUSAND(id##3) \
                         THOUSAND(id##4) THOUSAND(id##5) THOUSAND(id##6) THOUSAND(id##7) \
                         THOUSAND(id##8) THOUSAND(id##9)
#ifdef STANDARD
TEN_THOUSAND(0) TEN_THOUSAND(1)
#else
HUNDRED(0) HUNDRED(1)
#endif

__attribute__((visibility("hidden"))) extern Function *__start_functions[], *__stop_functions[];
// clang-format on

// Calls each function of this module once, with the number of earlier passes.
__attribute__((weak, no_profile_instrument_function)) void pass(void) {
  static unsigned passes;
  for (Function **function = __start_functions; function < __stop_functions; function++)
    (*function)(passes);
  passes++;
}
