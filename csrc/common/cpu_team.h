// The team of matrix.h on the CPU: the SIMD lanes of one thread, or of a few that share each product.
#pragma once

#include "common/cpu_multiply.h"
#include "common/cpu_threads.h"

namespace lwot::LWOT_BACKEND {

class Team {
 public:
  static constexpr Index kMostRows = 132;

  Thread member;

  template <class Visit>
  LWOT_INLINE void each(Index rows, Index columns, Visit visit) {
    if (member.rank == 0) each_alone(rows, columns, visit);
    member.wait_for_all();
  }

  template <class Summand, class Finish>
  LWOT_INLINE void row_sums(Index rows, Index columns, Summand summand, Finish finish) {
    for (Index row = 0; row < rows && member.rank == 0; ++row) {
      Vector total{};
      each_vector(columns, [&](Index column, auto lanes) { total += summand(row, column, lanes); });
      finish(row, sum_lanes(total));
    }
    member.wait_for_all();
  }

  template <class Terms, class Finish>
  __attribute__((flatten)) void product(Index rows, Index columns, int count, Terms term, Finish finish) {
    const bool streaming = rows <= kFewRows && columns >= 4 * kPanel && term(0).right.column_stride == 1;
    const Index panel =
        streaming ? smaller(kWidePanel, round_up(ceil_div(columns, member.count), kPanel)) : kPanel;
    const Index count_of_panels = streaming ? ceil_div(columns, panel) : ceil_div(columns, kPanel);
    const Range panels = member.count > 1 ? member.share(count_of_panels) : Range{0, count_of_panels};
    for (Index first = panels.begin * panel; first < panels.end * panel; first += panel) {
      const Index width = smaller(panel, columns - first);
      if (streaming) clear(sums_, rows * panel);
      for (int t = 0; t < count; ++t) {
        streaming ? stream_term(rows, first, width, panel, term(t))
                  : add_term(rows, first, width, term(t), t > 0);
      }
      each_alone(rows, width, [&](Index row, Index column, auto lanes) {
        finish(row, first + column, lanes, load(sums_ + row * panel + column));
      });
    }
    member.wait_for_all();
  }

 private:
  // A packed panel of the right factor stays in the first-level cache while the rows pass over it.
  static constexpr Index kPanel = 64, kDepth = 64;

  // So few rows wait on memory, and do best to read the right factor in long runs, with no packing.
  static constexpr Index kFewRows = 2, kWidePanel = kMostRows / kFewRows * kPanel;

  template <class Visit>
  LWOT_INLINE static void each_alone(Index rows, Index columns, Visit visit) {
    for (Index row = 0; row < rows; ++row) {
      each_vector(columns, [&](Index column, auto lanes) { visit(row, column, lanes); });
    }
  }

  __attribute__((noinline)) void add_term(Index rows, Index first, Index width, const Term& term,
                                          bool accumulate) {
    const Factor &left = term.left, &right = term.right;
    // A panel that is read many times must be aligned, and must not crowd a few sets of the cache.
    const bool stays = right.row_stride % kLanes == 0 && right.row_stride % (2 * kPanel) != 0;
    const bool ready =
        right.column_stride == 1 && !term.clamp_right && width % kLanes == 0 && (stays || rows <= 6);
    for (Index k = 0; k == 0 || k < term.depth; k += kDepth) {
      const Index depth = smaller(kDepth, term.depth - k);
      Rows<const float> panel{right.at(k, first), right.row_stride};
      if (!ready) {
        pack(depth, width, {panel.data, right.row_stride, right.column_stride}, term.clamp_right,
             {packed_, kPanel});
        panel = {packed_, kPanel};
      }
      multiply(rows, ceil_div(width, kLanes),
               {depth,
                {left.at(0, k), left.row_stride, left.column_stride},
                panel,
                {sums_, kPanel},
                {accumulate || k > 0 ? sums_ : nullptr, kPanel}});
    }
  }

  __attribute__((noinline)) void stream_term(Index rows, Index first, Index width, Index stride,
                                             const Term& term) {
    const Vector least = broadcast(term.clamp_right ? 0.0f : -INFINITY);
    const Index step = term.right.row_stride;
    const auto add = [&](Index k, auto depth) {
      for (Index row = 0; row < rows; ++row) {
        Vector left[depth];
        for (int i = 0; i < depth; ++i) left[i] = broadcast(*term.left.at(row, k + i));
        const float* right = term.right.at(k, first);
        float* sums = sums_ + row * stride;
        each_vector(width, [&](Index column, auto lanes) {
          Vector sum = load(sums + column);
          for (int i = 0; i < depth; ++i)
            sum += left[i] * maximum(least, lanes.load(right + i * step + column));
          store(sums + column, sum);
        });
      }
    };
    Index k = 0;
    for (; k + 4 <= term.depth; k += 4) add(k, std::integral_constant<int, 4>{});
    for (; k < term.depth; ++k) add(k, std::integral_constant<int, 1>{});
  }

  alignas(64) float packed_[kDepth * kPanel];
  alignas(64) float sums_[kMostRows * kPanel];
};

}  // namespace lwot::LWOT_BACKEND
