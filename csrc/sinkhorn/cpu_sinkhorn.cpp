// The exponentials are stored, and rows and columns carry factors that go into the potentials only when they
// grow large. An iteration reads the matrix once: a few rows are summed, rescaled, and added to the columns'
// sums while they are still in the cache.
#include "common/cpu_threads.h"
#include "common/kernels.h"
#include "sinkhorn/cpu_exponential.h"

namespace lwot::LWOT_BACKEND {
namespace {

constexpr int kRows = 4;
constexpr Index kEntriesPerThread = 1 << 16;

// What a thread found in its share of the rows or the columns.
struct alignas(64) Found {
  double error;
  bool too_large;
};

template <class Real>
class Solver {
  using Values = typename Lanes<Real>::Values;
  static constexpr int kCount = Lanes<Real>::kCount;

 public:
  static Index floats(const SinkhornProblem<Real>& problem, int threads) {
    const Index rows = round_up(problem.rows, kLine), pitch = round_up(problem.columns, kLine);
    return ((rows + 2 + threads) * pitch + rows) * sizeof(Real) / 4 + 2 * threads * sizeof(Found) / 4;
  }

  Solver(const SinkhornProblem<Real>& problem, Index index, Thread thread, float* memory)
      : problem_(problem),
        index_(index),
        thread_(thread),
        n_(problem.rows),
        m_(problem.columns),
        pitch_(round_up(m_, kLine)),
        blocks_(thread.share(ceil_div(n_, kRows))),
        rows_{blocks_.begin * kRows, smaller(blocks_.end * kRows, n_)},
        lines_(thread.share(pitch_ / kLine)),
        columns_{lines_.begin * kLine, smaller(lines_.end * kLine, m_)},
        a_(problem.a + index * n_),
        b_(problem.b + index * m_),
        f_(problem.f + index * n_),
        g_(problem.g + index * m_),
        found_(reinterpret_cast<Found*>(memory)),
        u_(reinterpret_cast<Real*>(found_ + 2 * thread.count)),
        v_(u_ + round_up(n_, kLine)),
        weighted_(v_ + pitch_),
        sums_(weighted_ + pitch_),
        kernel_(sums_ + thread.count * pitch_) {}

  void run() {
    Course course = problem_.courses[index_];
    thread_.wait_for_all();
    build(course.reg);
    for (Index iteration = 0; iteration < problem_.iterations && !course.done; ++iteration) {
      const double reg = course.reg;
      found_[thread_.rank] = rescale_rows(Real(course.overshoot));
      thread_.wait_for_all();
      const Found rows = total(found_);
      found_[thread_.count + thread_.rank] = rescale_columns(Real(course.overshoot));
      thread_.wait_for_all();
      const Found columns = total(found_ + thread_.count);
      course.advance(rows.error, columns.error, problem_.options);
      if (rows.too_large || columns.too_large || course.reg != reg) {
        absorb(reg);
        thread_.wait_for_all();
        build(course.reg);
      }
    }
    for (Index i = rows_.begin; i < rows_.end; ++i) {
      Real* __restrict plan = problem_.plans + (index_ * n_ + i) * m_;
      const Real factor = a_[i] * u_[i];
      for (Index j = 0; j < m_; ++j) plan[j] = factor * (kernel_[i * pitch_ + j] * weighted_[j]);
    }
    absorb(course.reg);
    if (thread_.rank == 0) problem_.courses[index_] = course;
    thread_.wait_for_all();
  }

 private:
  Found total(const Found* of_threads) const {
    Found all{0, false};
    for (int rank = 0; rank < thread_.count; ++rank) {
      all.error += of_threads[rank].error, all.too_large |= of_threads[rank].too_large;
    }
    return all;
  }

  void absorb(double reg) {
    for (Index i = rows_.begin; i < rows_.end; ++i) f_[i] += reg * std::log(double(u_[i]));
    for (Index j = columns_.begin; j < columns_.end; ++j) g_[j] += reg * std::log(double(v_[j]));
  }

  void build(double reg) {
    for (Index i = rows_.begin; i < blocks_.end * kRows; ++i) {
      Real* __restrict row = kernel_ + i * pitch_;
      const Index known = i < n_ ? m_ : 0;
      const Real* cost = problem_.costs + (index_ * n_ + smaller(i, n_ - 1)) * m_;
      const double own = f_[smaller(i, rows_.end - 1)], scale = 1 / reg;
      // In double, since the three terms nearly cancel.
      for (Index j = 0; j < known; ++j) row[j] = Real((own + g_[j] - cost[j]) * scale);
      for (Index j = known; j < pitch_; ++j) row[j] = -1000;
      for (Values *at = vectors(row), *end = at + pitch_ / kCount; at < end; ++at) {
        *at = Lanes<Real>::exp(*at < Real(kLargestExponent) ? *at : Real(kLargestExponent) - Values{});
      }
      u_[i] = 1;
    }
    for (Index j = columns_.begin; j < lines_.end * kLine; ++j) v_[j] = 1, weighted_[j] = j < m_ ? b_[j] : 0;
    thread_.wait_for_all();
  }

  static LWOT_INLINE Values* vectors(Real* values) { return reinterpret_cast<Values*>(values); }

  Found rescale_rows(Real overshoot) {
    const Index count = pitch_ / kCount;
    Values* __restrict sums = vectors(sums_ + thread_.rank * pitch_), *weighted = vectors(weighted_);
    for (Index j = 0; j < count; ++j) sums[j] = Values{};
    Found found{0, false};
    Real masses[kRows] = {};
    // A block is added to the columns while the next is summed, which hides the divisions between the two.
    for (Index block = blocks_.begin; blocks_.begin < blocks_.end && block <= blocks_.end; ++block) {
      const Values* next = vectors(kernel_ + smaller(block, blocks_.end - 1) * kRows * pitch_);
      const Values* last = vectors(kernel_ + larger(block - 1, blocks_.begin) * kRows * pitch_);
      Values dots[kRows] = {};
      for (Index j = 0; j < count; ++j) {
        Values added{};
        LWOT_UNROLL
        for (int row = 0; row < kRows; ++row) {
          dots[row] += next[row * count + j] * weighted[j];
          added += last[row * count + j] * masses[row];
        }
        sums[j] += added;
      }
      LWOT_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Index i = block * kRows + row;
        masses[row] = 0;
        if (i >= rows_.end) continue;
        const Real share = u_[i] * Lanes<Real>::sum(dots[row]);
        found.error += a_[i] > 0 ? a_[i] * std::fabs(share - 1) : 0;
        found.too_large |= is_too_large(u_[i] *= rescaling(share, overshoot));
        masses[row] = a_[i] * u_[i];
      }
    }
    return found;
  }

  Found rescale_columns(Real overshoot) {
    Real* __restrict sums = sums_, * __restrict v = v_, * __restrict weighted = weighted_;
    for (int rank = 1; rank < thread_.count; ++rank) {
      for (Index j = columns_.begin; j < columns_.end; ++j) sums[j] += sums[rank * pitch_ + j];
    }
    Real error = 0;
    int too_large = 0;
#pragma omp simd reduction(+ : error) reduction(| : too_large)
    for (Index j = columns_.begin; j < columns_.end; ++j) {
      const Real share = v[j] * sums[j], miss = std::fabs(share - 1);
      error += b_[j] * (miss < Real(kLargestRatio) ? miss : Real(kLargestRatio));
      too_large |= is_too_large(v[j] *= rescaling(share, overshoot));
      weighted[j] = b_[j] * v[j];
    }
    return {error, too_large != 0};
  }

  const SinkhornProblem<Real>& problem_;
  const Index index_;
  const Thread thread_;
  const Index n_, m_, pitch_;
  const Range blocks_, rows_, lines_, columns_;  // this thread's
  const Real *a_, *b_;
  double *f_, *g_;
  Found* found_;
  Real *u_, *v_, *weighted_, *sums_, *kernel_;  // weighted is b v; each thread has a row of sums
};

template <class Real>
void solve(const Context& context, const SinkhornProblem<Real>& problem) {
  const Index entries = problem.rows * problem.columns;
  const int in_team = int(larger(1, smaller(context.threads, entries / kEntriesPerThread)));
  const int alone =
      int(smaller(useful_threads(context, 100.0 * entries * problem.problems), problem.problems));
  const bool shared = in_team > alone;
  const Index floats = Solver<Real>::floats(problem, shared ? in_team : 1);
  float* memory = context.allocate(floats * (shared ? 1 : alone));
  in_parallel(shared ? in_team : alone, [&](Thread thread) {
    const Range mine = shared ? Range{0, problem.problems} : thread.share(problem.problems);
    for (Index index = mine.begin; index < mine.end; ++index) {
      Solver<Real>(problem, index, shared ? thread : Thread{}, memory + (shared ? 0 : thread.rank * floats))
          .run();
    }
  });
}

}  // namespace

void run(const Context& context, const SinkhornProblem<float>& problem) { solve(context, problem); }
void run(const Context& context, const SinkhornProblem<double>& problem) { solve(context, problem); }

}  // namespace lwot::LWOT_BACKEND
