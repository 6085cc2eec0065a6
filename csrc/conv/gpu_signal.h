// How a block brings a stretch of a signal to shared memory, one channel to a row. A filter's window is then
// a few runs of neighbours, which a table of offsets finds, so a convolution needs no unfolded copy.
#pragma once

#include "common/gpu_multiply.h"
#include "conv/conv.h"

namespace lwot::gpu {

// For each model and record, `length` positions of `channels`, and zeros beyond both ends.
struct Signal {
  const float* data;
  Index length;
  int channels;
  bool channels_first = false;
  // If given, data and winners are (length / pool, channels): one value in each window, and where it lies.
  const std::int32_t* winners = nullptr;
  int pool = 1;
};

// Channels `first` to `first + count` of a signal, or the like of a filter's taps.
struct Range {
  int first, count;
};

LWOT_KERNEL Range range_at(int first, int most, int total) { return {first, lesser(most, total - first)}; }

// A row's length in shared memory. Rows that are 20 banks apart are written, and read, with few conflicts.
inline int pitch_for(Index positions) { return int(round_up(positions + 12, kWarp)) - 12; }

// Starts to fill to[channel][0 .. positions) from `start` on. Every thread must call it; see finish_copies.
LWOT_KERNEL void stage(const Signal& signal, Index record, Range channels, Index start, int positions,
                       float* to, int pitch) {
  const int count = channels.count * positions;
  // The positions that exist.
  const int begin = int(smaller(larger(-start, 0), positions));
  const int end = int(larger(smaller(signal.length - start, positions), 0));
  if (signal.winners) {
    for (int i = 4 * thread_index(); i < channels.count * pitch; i += 4 * kBlock) store(to + i, Quad{});
    block_barrier();
    const unsigned pool = signal.pool, windows = unsigned(signal.length) / pool;
    const int first_window = unsigned(start + begin) / pool;
    const int end_window = begin < end ? lesser((unsigned(start + end) + pool - 1) / pool, windows) : 0;
    const Index first = (record * windows + first_window) * signal.channels + channels.first;
    const int offset = int(Index(first_window) * pool - start);
    const Divisor by_channels(channels.count);
    LWOT_UNROLL_BY(4)
    for (int i = thread_index(); i < (end_window - first_window) * channels.count; i += kBlock) {
      const int window = by_channels.quotient(i), channel = i - window * channels.count;
      const Index entry = first + Index(window) * signal.channels + channel;
      const float value = signal.data[entry];
      const unsigned winner = signal.winners[entry];  // a corrupt one stays within its window
      const int position = offset + window * pool + (winner < pool ? winner : pool - 1);
      if (0 <= position && position < positions) to[channel * pitch + position] = value;
    }
    return;
  }
  const float* own = signal.data + record * signal.length * signal.channels;
  if (signal.channels_first || signal.channels == 1) {
    const Divisor by_positions(positions);
    for (int i = thread_index(); i < count; i += kBlock) {
      const int channel = by_positions.quotient(i), position = i - channel * positions;
      const bool exists = begin <= position && position < end;
      start_copy(to + channel * pitch + position,
                 own + (exists ? (channels.first + channel) * signal.length + start + position : 0), exists);
    }
    return;
  }
  // A thread keeps to one channel.
  const int step = kBlock / channels.count, channel = thread_index() % channels.count;
  if (thread_index() >= step * channels.count) return;
  int position = thread_index() / channels.count;
  const float* from = own + (start + position) * signal.channels + channels.first + channel;
  to += channel * pitch;
  for (; position < positions; position += step, from += Index(step) * signal.channels) {
    const bool exists = begin <= position && position < end;
    start_copy(to + position, exists ? from : own, exists);
  }
}

// The floats of shared memory that one of a kernel's two buffers may take.
inline Index buffer_limit(const Context& context) { return smaller(10'500, shared_limit(context) * 9 / 20); }

}  // namespace lwot::gpu
