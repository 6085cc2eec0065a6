// A GPU finds an exponential faster than it reads one, so each half of an iteration works from the costs.
// Nothing returns to the host between iterations: the kernels of a problem that is done do nothing.
#include "common/gpu.h"
#include "common/kernels.h"

namespace lwot::gpu {
namespace {

constexpr int kWarps = kBlock / kWarp;

LWOT_KERNEL float exponential(float value) { return expf(value); }
LWOT_KERNEL double exponential(double value) { return exp(value); }

template <class Real>
struct Sinkhorn : SinkhornProblem<Real> {
  float* errors;  // (problems, rows + columns)

  LWOT_KERNEL Real entry(Index index, Index i, Index j, double scale) const {
    const Index row = index * this->rows + i;
    const double sum =
        this->f[row] + this->g[index * this->columns + j] - this->costs[row * this->columns + j];
    return exponential(Real(fmin(sum * scale, kLargestExponent)));
  }
};

// A block takes kWarps rows, or kWarp columns. Either way a warp reads neighbouring costs.
template <class Real, bool of_rows>
struct Rescale : Sinkhorn<Real> {
  static constexpr int kLines = of_rows ? kWarps : kWarp, kParts = kBlock / kLines;

  LWOT_KERNEL void operator()(Index block) const {
    LWOT_SHARED Real parts[kBlock];
    const Index count = of_rows ? this->rows : this->columns, length = of_rows ? this->columns : this->rows;
    const Index index = block / ceil_div(count, kLines);
    const Course& course = this->courses[index];
    if (course.done) return;
    const int own = of_rows ? thread_index() / kWarp : thread_index() % kWarp;
    const int part = of_rows ? thread_index() % kWarp : thread_index() / kWarp;
    const Index line = block % ceil_div(count, kLines) * kLines + own;
    const Real* across = (of_rows ? this->b : this->a) + index * length;
    const double scale = 1 / course.reg;
    Real sum = 0;
    for (Index other = part; line < count && other < length; other += kParts) {
      sum += across[other] * this->entry(index, of_rows ? line : other, of_rows ? other : line, scale);
    }
    parts[part * kLines + own] = sum;
    block_barrier();
    if (part || line >= count) return;
    for (int other = 1; other < kParts; ++other) sum += parts[other * kLines + own];
    const Index place = index * count + line;
    const double miss = fmin(fabs(sum - 1.0), kLargestRatio);
    this->errors[index * (this->rows + this->columns) + (of_rows ? 0 : this->rows) + line] =
        float((of_rows ? this->a : this->b)[place] * miss);
    (of_rows ? this->f : this->g)[place] += course.reg * log(rescaling<double>(sum, course.overshoot));
  }
};

template <class Real>
struct Advance : Sinkhorn<Real> {
  LWOT_KERNEL void operator()(Index index) const {
    if (this->courses[index].done) return;
    float sums[2] = {};
    for (Index line = thread_index(); line < this->rows + this->columns; line += kBlock) {
      const float error = this->errors[index * (this->rows + this->columns) + line];
      line < this->rows ? sums[0] += error : sums[1] += error;
    }
    const float of_rows = block_sum(sums[0]), of_columns = block_sum(sums[1]);
    if (thread_index() == 0) this->courses[index].advance(of_rows, of_columns, this->options);
  }
};

template <class Real>
struct WritePlan : Sinkhorn<Real> {
  LWOT_KERNEL void operator()(Index place) const {
    const Index row = place / this->columns, index = row / this->rows, j = place % this->columns;
    const Real entry = this->entry(index, row % this->rows, j, 1 / this->courses[index].reg);
    this->plans[place] = this->a[row] * (entry * this->b[index * this->columns + j]);
  }
};

template <class Real>
void solve(const Context& context, const SinkhornProblem<Real>& problem) {
  const Index count = problem.problems;
  const Sinkhorn<Real> all{problem, context.allocate(count * (problem.rows + problem.columns))};
  for (Index iteration = 0; iteration < problem.iterations; ++iteration) {
    launch(context, count * ceil_div(problem.rows, kWarps), Rescale<Real, true>{all});
    launch(context, count * ceil_div(problem.columns, kWarp), Rescale<Real, false>{all});
    launch(context, count, Advance<Real>{all});
  }
  launch_each(context, count * problem.rows * problem.columns, WritePlan<Real>{all});
}

// A thread for each row. A warp reads the same y, and each coordinate of x serves a group of columns.
struct Softmin : SoftminProblem {
  LWOT_KERNEL void operator()(Index i) const {
    constexpr int kGroup = 16;
    float greatest = -3e38f, total = 0, cost = 0;
    for (Index first = 0; first < columns; first += kGroup) {
      float squares[kGroup] = {}, scores[kGroup];
      for (Index k = 0; k < dim; ++k) {
        const float own = x[i * dim + k];
        LWOT_UNROLL
        for (int j = 0; j < kGroup; ++j) {
          const float gap = own - y[smaller(first + j, columns - 1) * dim + k];
          squares[j] += gap * gap;
        }
      }
      const float before = greatest;
      LWOT_UNROLL
      for (int j = 0; j < kGroup; ++j) {
        scores[j] = first + j < columns ? h[first + j] - squares[j] : -INFINITY;
        greatest = fmaxf(greatest, scores[j]);
      }
      float own_total = 0, own_cost = 0;
      LWOT_UNROLL
      for (int j = 0; j < kGroup; ++j) {
        const float weight = expf((scores[j] - greatest) / reg);
        own_total += weight, own_cost += weight * squares[j];
      }
      const float kept = expf((before - greatest) / reg);
      total = total * kept + own_total, cost = cost * kept + own_cost;
    }
    results[i] = -greatest - reg * logf(total);
    results[rows + i] = cost / total;
  }
};

}  // namespace

void run(const Context& context, const SinkhornProblem<float>& problem) { solve(context, problem); }
void run(const Context& context, const SinkhornProblem<double>& problem) { solve(context, problem); }
void run(const Context& context, const SoftminProblem& problem) {
  launch_each(context, problem.rows, Softmin{problem});
}

}  // namespace lwot::gpu
