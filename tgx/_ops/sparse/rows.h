// Compressed rows, checked in every call: a tensor can change at any time, and a pickle can hold anything.
#pragma once

#include "engine/call.h"

namespace tgx {

// Checks that each of `count` indices is from 0 to below `limit`.
template <class Index>
bool all_below(const Index* index, Size count, Size limit) {
  std::make_unsigned_t<Index> largest = 0;
  for (Size i = 0; i < count; i++) largest = std::max<decltype(largest)>(largest, index[i]);
  return !count || (Index(largest) >= 0 && Index(largest) < limit);
}

inline bool all_below(const Indices& index, Size limit) {
  return index.is_wide ? all_below(static_cast<const int64_t*>(index.data), index.size, limit)
                       : all_below(static_cast<const int32_t*>(index.data), index.size, limit);
}

// Calls `put(edge, place)` for each edge, where `next` holds the next free place of each row. On a large
// graph each of these misses the cache twice, so `fetch(place)` is called some edges earlier. It must be
// always_inline, or GCC drops the call as having no effect.
template <class RowOf, class Fetch, class Put>
void place_edges(Size count, const RowOf& row, Size* next, const Fetch& fetch, const Put& put) {
  constexpr Size EARLY = 16, CACHED_EDGES = 1 << 15;
  Size edge = 0;
  for (; count > CACHED_EDGES && edge + 2 * EARLY < count; edge++) {
    __builtin_prefetch(next + row[edge + 2 * EARLY], 1);
    fetch(next[row[edge + EARLY]]);
    put(edge, next[row[edge]]++);
  }
  for (; edge < count; edge++) put(edge, next[row[edge]]++);
}

struct Rows {
  Size count, entries;
  Indices start;
  const int32_t* column;

  // Reads `rowptr` and `col`.
  Rows(Call& call, Size num_rows, Size num_columns) : count(num_rows), start(call.indices(num_rows + 1)) {
    bool falls = start[0] != 0;
    for (Size row = 0; row < count; row++) falls |= start[row] > start[row + 1];
    require(!falls, "a graph's rowptr does not rise from 0");
    entries = start[count];
    column = read_indices(call, num_columns);
  }

  // One more index for each entry.
  const int32_t* read_indices(Call& call, Size limit) const {
    const int32_t* index = call.array<int32_t>(entries);
    require(all_below(index, entries, limit), "a graph holds an index that is out of range");
    return index;
  }

  // The first row of `part`, if the rows from `first` to `end` are shared evenly, and each costs as much
  // as `row_cost` entries.
  Size boundary(Size part, Size parts, double row_cost, Size first, Size end) const {
    if (part == 0 || part == parts) return part ? end : first;
    auto cost = [&](Size row) { return double(start[row]) + row_cost * double(row); };
    double wanted = cost(first) + (cost(end) - cost(first)) * double(part) / double(parts);
    while (first < end) {
      Size middle = (first + end) / 2;
      if (cost(middle) < wanted) {
        first = middle + 1;
      } else {
        end = middle;
      }
    }
    return first;
  }

  // Runs `work(part, first row, end)` on the threads.
  template <class F>
  void in_parallel(const Call& call, Size parts, double row_cost, const F& work, Size first = 0,
                   Size end = -1) const {
    end = end < 0 ? count : end;
    call.in_parallel(parts, [&](Size part) {
      work(part, boundary(part, parts, row_cost, first, end),
           boundary(part + 1, parts, row_cost, first, end));
    });
  }
};

template <class T>
struct Matrix : Rows {
  const T* value;

  // Reads `rowptr`, `col` and `value`.
  Matrix(Call& call, Size num_rows, Size num_columns)
      : Rows(call, num_rows, num_columns), value(call.array<T>(entries)), num_columns_(num_columns) {}

  // The rows from `first` to `end` of scale · S x - previous. `previous`, which may be null, and `out`
  // point to the first of those rows, and may be the same.
  void step(Size first, Size end, Size width, const T* x, T scale, const T* previous, T* out) const;

 private:
  Size num_columns_;
};

}  // namespace tgx
