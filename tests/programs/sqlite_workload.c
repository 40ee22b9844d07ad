// usage: sqlite [ROUNDS] [wait]
// Each round fills, queries and changes a database in memory. Nothing depends on time or chance.
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CUSTOMERS = 2000, ORDERS = 20000 };

static sqlite3 *db;
static unsigned state, checksum;

static int below(unsigned limit) {
  state = state * 1664525 + 1013904223;
  return (int)((state >> 8) % limit);
}

static void check(int status) {
  if (status != SQLITE_OK) {
    fprintf(stderr, "%s\n", sqlite3_errmsg(db));
    exit(1);
  }
}

// Runs `sql` that many times, with each parameter below `limit`, and adds its rows to the checksum.
static void run(const char *sql, int times, unsigned limit) {
  sqlite3_stmt *statement;
  check(sqlite3_prepare_v2(db, sql, -1, &statement, NULL));
  while (times--) {
    for (int i = sqlite3_bind_parameter_count(statement); i > 0; i--)
      check(sqlite3_bind_int(statement, i, below(limit)));
    while (sqlite3_step(statement) == SQLITE_ROW)
      for (int i = 0; i < sqlite3_column_count(statement); i++)
        for (const unsigned char *text = sqlite3_column_text(statement, i); text && *text; text++)
          checksum = checksum * 31 + *text;
    check(sqlite3_reset(statement));
  }
  check(sqlite3_finalize(statement));
}

static void once(const char *sql) { run(sql, 1, 1); }

static void fill(void) {
  once("CREATE TABLE customers(id INTEGER PRIMARY KEY, name TEXT, region INT)");
  once("CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INT, amount INT, note TEXT)");
  once("CREATE INDEX by_customer ON orders(customer, amount)");
  once("BEGIN");
  run("INSERT INTO customers VALUES(NULL, printf('customer %d', ?), ? % 16)", CUSTOMERS, 1000000);
  run("INSERT INTO orders VALUES(NULL, ?, ?, printf('item %x of lot %d', ?, ?))", ORDERS,
      CUSTOMERS);
  once("COMMIT");
  once("CREATE INDEX by_note ON orders(note)");
}

static void query(void) {
  run("SELECT note FROM orders WHERE id = ?", ORDERS, ORDERS);
  run("SELECT count(*), sum(amount) FROM orders WHERE customer = ?", 5000, CUSTOMERS);
  run("SELECT count(*) FROM orders WHERE note LIKE '%lot ' || ? || '%'", 4, 100);
  run("SELECT region, sum(amount) FROM orders JOIN customers ON customers.id = customer "
      "WHERE amount > ? GROUP BY region ORDER BY 2",
      4, 1000);
  run("SELECT id FROM orders WHERE amount > ? ORDER BY amount % 97, note LIMIT 500", 4, 1000);
  for (int i = 0; i < 1000; i++)
    run("SELECT name, (SELECT max(amount) FROM orders WHERE customer = c.id) FROM customers c "
        "WHERE id = ?",
        1, CUSTOMERS);
}

static void change(void) {
  once("BEGIN");
  run("UPDATE orders SET amount = amount + 1, note = upper(note) WHERE customer = ?", 500,
      CUSTOMERS);
  run("DELETE FROM orders WHERE customer = ?", 500, CUSTOMERS);
  once("COMMIT");
  once("PRAGMA integrity_check");
}

// One block that never returns, so that a kill while it waits leaves the same counts as its end.
__attribute__((noinline, noreturn)) static void wait_and_exit(void) {
  puts("waiting");
  fflush(stdout);
  getchar();
  exit(0);
}

int main(int argc, char **argv) {
  for (int rounds = argc > 1 ? atoi(argv[1]) : 1; rounds > 0; rounds--) {
    check(sqlite3_open(":memory:", &db));
    fill();
    query();
    change();
    check(sqlite3_close(db));
  }
  printf("checksum %u\n", checksum);
  if (argc > 2 && !strcmp(argv[2], "wait"))
    wait_and_exit();
}
