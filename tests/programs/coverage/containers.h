// Templates, macros and inline functions that two translation units use, each in part.
#pragma once

#define CLAMP(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))
#define IN_RANGE(x) ((x) >= 0 && (x) < 8)
#define CHECKED(x) (IN_RANGE(x) || (x) == 100 ? CLAMP(x, 1, 5) : 0)
#define REPEAT(times, statement)                                                                   \
  do {                                                                                             \
    for (int turn = 0; turn < (times); turn++) {                                                   \
      statement;                                                                                   \
    }                                                                                              \
  } while (0)

struct Full {};

template <class T, int Capacity> class Stack {
public:
  void push(T item) {
    if (size == Capacity)
      throw Full();
    items[size++] = item;
  }

  template <class Test> int count(Test test) const {
    int found = 0;
    for (int i = 0; i < size; i++)
      if (test(items[i]) && (Capacity > 2 || i == 0))
        found++;
    return found;
  }

  T never_instantiated() const { return size ? items[0] : T(); }

private:
  T items[Capacity] = {};
  int size = 0;
};

template <class T> T halve(T value) {
  if constexpr (sizeof(T) > 4) {
    return value / 2;
  } else {
    // A comment, and an empty line.

    return value > 1 ? value / 2 : value;
  }
}

inline int used_by_one_unit(int x) { return x > 2 && x != 5; }
inline int used_by_none(int x) { return x ? 1 : 2; }
static inline int local_to_each(int x) { return CHECKED(x); }

int other_unit(int x);
