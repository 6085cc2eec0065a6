// One OpenMP region a call, on torch's own pool.
#pragma once

#include "common/simd.h"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace lwot::LWOT_BACKEND {

struct Range {
  Index begin, end;
};

// One of the threads that work on a problem together.
struct Thread {
  int rank = 0, count = 1;

  LWOT_INLINE Range share(Index total) const { return {total * rank / count, total * (rank + 1) / count}; }

  LWOT_INLINE void wait_for_all() const {
    if (count > 1) {
#pragma omp barrier
    }
  }
};

// Adam's moments decay through the subnormal range, where x86 arithmetic is many times slower.
class FlushSubnormals {
#ifdef __x86_64__
  const unsigned saved_ = _mm_getcsr();

 public:
  FlushSubnormals() { _mm_setcsr(saved_ | 0x8040); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }
#endif
};

// Threads worth waking for `work` multiply-adds between two barriers.
LWOT_INLINE int useful_threads(const Context& context, double work) {
  constexpr double kWorkPerThread = 4e5;
  return int(larger(1, Index(std::fmin(context.threads, work / kWorkPerThread))));
}

// Runs body(thread) on up to `threads` threads. The body must not throw.
template <class Body>
void in_parallel(int threads, Body body) {
  const auto run = [&](Thread thread) {
    [[maybe_unused]] const FlushSubnormals flush;
    body(thread);
  };
#ifdef _OPENMP
  if (threads > 1) {
#pragma omp parallel num_threads(threads)
    run(Thread{omp_get_thread_num(), omp_get_num_threads()});
    return;
  }
#endif
  run(Thread{});
}

}  // namespace lwot::LWOT_BACKEND
