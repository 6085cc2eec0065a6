// Finds how many threads a small, repeated job runs fastest on.
//
// No rule can say. Two cores that share a cache halve such a job's time, and two that do not add to it,
// and a virtual machine's cores move between the two cases as it runs.
#pragma once

#include <chrono>

#include "common/portable.h"

namespace lwot::LWOT_BACKEND {

class ThreadCountTuner {
 public:
  // Runs job(threads), with up to `most`. Jobs of one `kind` are compared by their time for each of
  // `repeats`. The job's result must not depend on its threads.
  template <class Job>
  void run(Index kind, int most, Index repeats, Job job) {
    if (kind != kind_ || most != most_) kind_ = kind, most_ = best_ = most, calls_ = 0, seconds_ = INFINITY;
    int threads = best_;
    ++calls_;
    if (calls_ % kTrialEvery == 3) {
      const bool fewer = best_ == most || (best_ > 1 && calls_ / kTrialEvery % 2 == 0);
      threads = int(fewer ? ceil_div(best_, 2) : smaller(2 * best_, most));
    }
    const auto start = std::chrono::steady_clock::now();
    job(threads);
    const double seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / double(repeats);
    if (threads == best_) {
      seconds_ = std::fmin(seconds, 1.1 * seconds_);  // so that one interruption does not unseat it
    } else if (seconds < seconds_) {
      best_ = threads, seconds_ = seconds;
    }
  }

 private:
  static constexpr Index kTrialEvery = 16;

  Index kind_ = 0, calls_ = 0;
  int most_ = 0, best_ = 0;
  double seconds_ = 0;
};

}  // namespace lwot::LWOT_BACKEND
