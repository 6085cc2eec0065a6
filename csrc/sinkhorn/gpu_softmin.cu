// A block takes 64 rows through all the columns, 128 at a time. A thread keeps a running soft minimum of
// 4 rows over its share of the columns, and the 16 threads of a row join theirs at the end.
#include "common/gpu.h"
#include "common/kernels.h"

namespace lwot::gpu {
namespace {

// Weights relative to that of the greatest score so far.
struct Running {
  float greatest = -3e38f, total = 0, cost = 0;

  LWOT_KERNEL void raise_to(float score, float scale) {
    const float kept = power_of_two((greatest - score) * scale);
    greatest = score;
    total *= kept;
    cost *= kept;
  }
};

struct Softmin : Block<kBlock, 2> {
  static constexpr int kAcross = 16, kOwnRows = 4, kOwnColumns = 8;  // threads; and a thread's entries
  static constexpr int kRows = kThreads / kAcross * kOwnRows, kColumns = kAcross * kOwnColumns, kAxes = 16;

  SoftminProblem problem;

  // Some axes of `count` points, transposed. Points past the last repeat it.
  template <int count>
  LWOT_KERNEL void stage(const float* points, Index first, Index total, Index first_axis, int axes,
                         float (&to)[kAxes][count + 4]) const {
    const Divisor by_axes(axes);
    for (int i = thread_index(); i < count * axes; i += kThreads) {
      const int point = by_axes.quotient(i), axis = i - point * axes;
      start_copy(&to[axis][point],
                 points + smaller(first + point, total - 1) * problem.dim + first_axis + axis, true);
    }
  }

  LWOT_KERNEL void operator()(Index block) const {
    LWOT_SHARED float x[kAxes][kRows + 4], y[kAxes][kColumns + 4];
    const int row = thread_index() / kAcross * kOwnRows, column = thread_index() % kAcross * 4;
    const auto column_of = [&](int j) { return column + j / 4 * (kColumns / 2) + j % 4; };
    const float scale = 1.442695041f / problem.reg;  // log2(e)
    Running running[kOwnRows];

    for (Index first = 0; first < problem.columns; first += kColumns) {
      float h[kOwnColumns], squares[kOwnRows][kOwnColumns] = {};
      LWOT_UNROLL
      for (int j = 0; j < kOwnColumns; ++j)
        h[j] = first + column_of(j) < problem.columns ? problem.h[first + column_of(j)] : -INFINITY;
      for (Index first_axis = 0; first_axis < problem.dim; first_axis += kAxes) {
        const int axes = int(smaller(kAxes, problem.dim - first_axis));
        if (first == 0 || problem.dim > kAxes)
          stage<kRows>(problem.x, block * kRows, problem.rows, first_axis, axes, x);
        stage<kColumns>(problem.y, first, problem.columns, first_axis, axes, y);
        finish_copies();
        for (int axis = 0; axis < axes; ++axis) {
          const Quad own = load<4>(&x[axis][row]);
          const Quad others[] = {load<4>(&y[axis][column_of(0)]), load<4>(&y[axis][column_of(4)])};
          LWOT_UNROLL
          for (int entry = 0; entry < kOwnRows * kOwnColumns; ++entry) {
            const int i = entry / kOwnColumns, j = entry % kOwnColumns;
            const float gap = own[i] - others[j / 4][j % 4];
            squares[i][j] += gap * gap;
          }
        }
        block_barrier();
      }
      LWOT_UNROLL
      for (int i = 0; i < kOwnRows; ++i) {
        float greatest = running[i].greatest, total = 0, cost = 0;
        LWOT_UNROLL
        for (int j = 0; j < kOwnColumns; ++j) greatest = fmaxf(greatest, h[j] - squares[i][j]);
        LWOT_UNROLL
        for (int j = 0; j < kOwnColumns; ++j) {
          const float weight = power_of_two((h[j] - squares[i][j] - greatest) * scale);
          total += weight;
          cost += weight * squares[i][j];
        }
        running[i].raise_to(greatest, scale);
        running[i].total += total;
        running[i].cost += cost;
      }
    }

    LWOT_UNROLL
    for (int i = 0; i < kOwnRows; ++i) {
      float greatest = running[i].greatest;
      for (int distance = kAcross / 2; distance; distance /= 2)
        greatest = fmaxf(greatest, exchange(greatest, distance));
      running[i].raise_to(greatest, scale);
      const float total = warp_sum(running[i].total, kAcross), cost = warp_sum(running[i].cost, kAcross);
      const Index own = block * kRows + row + i;
      if (column > 0 || own >= problem.rows) continue;
      problem.results[own] = -greatest - problem.reg * logf(total);
      problem.results[problem.rows + own] = cost / total;
    }
  }
};

}  // namespace

void run(const Context& context, const SoftminProblem& problem) {
  launch(context, ceil_div(problem.rows, Softmin::kRows), Softmin{{}, problem});
}

}  // namespace lwot::gpu
