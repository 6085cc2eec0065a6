// Entropic transport. The plan is a_i b_j exp((f_i + g_j - C_ij) / reg), and an iteration rescales its rows
// and then its columns towards their weights. Two things make that quick and stable at any regularisation:
// the regularisation falls in stages from one at which nothing underflows, and each rescaling overshoots by
// as much as the observed rate of convergence calls for. Pointers are in the memory of the call's device.
#pragma once

#include "common/portable.h"

namespace lwot {

constexpr double kLargestExponent = 60, kLargestRatio = 1e9;

struct SinkhornOptions {
  double reg, tolerance, stage_tolerance;  // tolerances are on the marginals' absolute errors, summed
  double stage_iterations;                 // at most, but in the last stage
};

// Where one problem's solution stands. lwot_ext/sinkhorn.py has the same logic.
struct Course {
  double reg, overshoot, error, earlier_error, in_stage, iterations, done;

  // After an iteration that found these errors, each before its own rescaling.
  LWOT_INLINE void advance(double of_rows, double of_columns, const SinkhornOptions& options) {
    constexpr int kWindow = 10;
    error = overshoot * of_rows + (2 * overshoot + 1) * of_columns;  // a bound on what is left
    ++iterations, ++in_stage;
    if (reg <= options.reg) {
      done = error <= options.tolerance;
    } else if (error <= options.stage_tolerance || in_stage >= options.stage_iterations) {
      reg = fmax(reg / 4, options.reg), in_stage = 0, error = INFINITY;
      return;
    }
    if (Index(in_stage) % kWindow != 2) return;
    if (in_stage > kWindow) {
      const double rate = pow(of_columns / (earlier_error + 1e-300), 1.0 / kWindow);
      if (rate > 1.01) {
        overshoot *= 0.7;
      } else if (rate < 1 && rate > pow(overshoot, 0.75)) {
        // Young's relation gives the plain iteration's rate, and from it the best overshoot.
        const double plain =
            (rate + overshoot) * (rate + overshoot) / (rate * (1 + overshoot) * (1 + overshoot));
        overshoot = fmin(2 / (1 + sqrt(fmax(1 - plain, 0.0))) - 1, 0.92);
      }
    }
    earlier_error = of_columns;
  }
};
constexpr Index kCourseSize = sizeof(Course) / sizeof(double);

// The factor for a row or column whose sum is `share` of its weight: about share^-(1 + overshoot) near 1.
template <class Real>
LWOT_INLINE Real rescaling(Real share, Real overshoot) {
  const Real least = Real(1 / kLargestRatio), most = Real(kLargestRatio), reach = Real(0.1);
  share = share < least ? least : share > most ? most : share;
  const Real half_log = (1 - share) / (1 + share);
  const Real extra = overshoot * (half_log < -reach ? -reach : half_log > reach ? reach : half_log);
  return (1 + extra) / ((1 - extra) * share);
}

// If so, the factors go into the potentials, and the exponentials are found again.
template <class Real>
LWOT_INLINE bool is_too_large(Real factor) {
  constexpr double kLargestFactor = 1e5;
  return (factor > Real(kLargestFactor)) | (factor < Real(1 / kLargestFactor));
}

template <class Real>
struct SinkhornProblem {
  Index problems, rows, columns, iterations;
  SinkhornOptions options;
  double *f, *g;      // (problems, rows), (problems, columns)
  Course* courses;    // (problems)
  Real* plans;        // (problems, rows, columns)
  const Real* costs;  // likewise
  const Real *a, *b;  // as f and g
};

// For each x_i: -reg log sum_j exp((h_j - |x_i - y_j|^2) / reg), and the mean cost under those weights.
struct SoftminProblem {
  Index rows, columns, dim;
  float reg;
  const float *x, *y, *h;
  float* results;  // (2, rows)
};

}  // namespace lwot
