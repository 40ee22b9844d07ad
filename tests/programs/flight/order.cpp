// Ends where the code is not in the order of the text. The argument names the place, and a comment
// names it on each line that such a run does not get to.
#include <string.h>
#include <unistd.h>
#include <utility>

static const char *place;
static int total;

static int pass(const char *name) noexcept {
  if (!strcmp(name, place))
    _exit(3);
  return 1;
}

struct Base {
  Base(int) { pass("base"); }
};

struct Derived : Base {
  Derived(int value) : Base(value) {
    total++; // not after base
  }
};

struct Single {
  int only;
  Single(int value) : only(pass("member")) {
    if (value) // not after member
      total++; // not after member
    else       // not after member
      total--; // not after member
  }
};

#pragma clang diagnostic ignored "-Wreorder-ctor"
struct Reordered {
  int first, second;
  Reordered()
      : second(total++), // not after reordered
        first(pass("reordered")) {}
};

struct Guarded {
  int first, second;
  Guarded() try
      : second(total++), // not after guarded
        first(pass("guarded")) {
  } catch (...) {
  }
};

struct Item {
  const char *name;
  Item(const char *name) : name(name) {}
  Item(const Item &other) noexcept : name(other.name) { pass(name); }
  template <size_t> int get() const { return pass("binding"); }
};
template <> struct std::tuple_size<Item> : std::integral_constant<size_t, 2> {};
template <size_t index> struct std::tuple_element<index, Item> {
  using type = int;
};

struct Cursor {
  int index;
  int operator*() { return pass("element"); }
  void operator++() { index++; }
  bool operator!=(Cursor other) { return index != other.index; }
};

struct Range {
  Cursor begin() { return {0}; }
  Cursor end() { return {1}; }
};

static void loops() {
  Item items[] = {"copy"};
  pass("before");
  for (int element : Range()) {
    total += element; // not after element before
  }
  for (Item item : items) {
    total++; // not after copy before
  }
  for (auto &[left, right] : items) {
    total += left + right; // not after binding before
  }
}

static void catches() {
  try {
    throw Item("parameter");
  } catch (Item item) {
    total++; // not after parameter
  }
  total++; // not after parameter
}

struct Temporary {
  ~Temporary() { pass("temporary"); }
};

static void throw_at(const char *name, const Temporary * = nullptr) {
  if (!strcmp(name, place))
    throw 1;
}

static void use(const Temporary &temporary) { throw_at("temporary", &temporary); }

static void unwinds() {
  use(Temporary());
  total++; // not after temporary
}

static void promises() noexcept {
  throw_at("terminate");
  total++; // not after terminate
}

int main(int count, char **words) {
  place = words[1];
  Derived derived(count);
  Single single(count);
  Reordered reordered;
  Guarded guarded;
  loops();
  catches();
  promises();
  try {
    unwinds();
  } catch (int) {
  }
  return 0;
}
