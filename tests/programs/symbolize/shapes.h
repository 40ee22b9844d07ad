namespace shapes {
struct Grid {
  int cells[64];
  int at(int i) const;
  template <typename Visit> int fold(int n, Visit visit) const {
    int total = 0;
    for (int i = 0; i < n; i++)
      total += i % 3 ? visit(at(i)) : at(i + 1);
    return total;
  }
};

inline int Grid::at(int i) const { return cells[i & 63] * 5; }

int area(const Grid &grid, int n);
} // namespace shapes
