// Counter-based random numbers. python/lwot_ext/_random.py draws the same bits.
#pragma once

#include "common/portable.h"

namespace lwot {

class RandomStream {
 public:
  // SplitMix64 turns (key, counter) into the two words that select a stream.
  LWOT_INLINE RandomStream(std::int64_t key, std::int64_t counter) {
    const std::uint64_t state = scramble(scramble(key) + std::uint64_t(counter) * 0x9E3779B97F4A7C15u);
    low_ = std::uint32_t(state);
    high_ = std::uint32_t(state >> 32);
  }

  // 32 random bits for each index: a uint32, or a vector of them.
  template <class Bits>
  LWOT_INLINE Bits bits(Bits index) const {
    return mix(mix(index + low_) ^ high_);
  }

  // A draw from 0 .. count - 1, for count below 2^31.
  LWOT_INLINE Index below(Index count, Index index) const {
    return Index(std::uint64_t(bits(std::uint32_t(index))) * std::uint64_t(count) >> 32);
  }

 private:
  LWOT_INLINE static std::uint64_t scramble(std::uint64_t z) {
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9u;
    z = (z ^ z >> 27) * 0x94D049BB133111EBu;
    return z ^ z >> 31;
  }

  template <class Bits>
  LWOT_INLINE static Bits mix(Bits z) {
    z = (z ^ z >> 16) * 0x21F0AAADu;
    z = (z ^ z >> 15) * 0x735A2D97u;
    return z ^ z >> 15;
  }

  std::uint32_t low_, high_;
};

}  // namespace lwot
