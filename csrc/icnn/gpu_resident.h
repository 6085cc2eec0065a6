// The block that runs a Program of gpu_program.h on up to 32 rows in shared memory.
#pragma once

#include "common/gpu_team.h"
#include "icnn/gpu_weights.h"

namespace lwot::gpu {

// Shared memory holds the warps' partial sums, and then the rows.
LWOT_INLINE constexpr Index resident_floats(int rows, Index stride) {
  return kResidentWarps * ceil_div(rows, kTileRows) * kPartialSize + rows * stride;
}
constexpr Index kResidentScalars = 256;  // floats of LWOT_SHARED memory, at most

template <int kRows, bool whole>
class ResidentBlock {
 public:
  LWOT_KERNEL ResidentBlock(const Program& program, RowSpan span)
      : program_(program),
        span_(span),
        rows_(int(span.count)),
        warp_(same_in_warp(warp_index())),
        shared_(kept_shared_floats()) {
    weights_[0] = program.weights[0] + span.model * program.size;
    weights_[1] = program.weights[1] + span.model * program.size;
    tape_ = program.tape.memory.data + span.model * program.tape.memory.model_stride;
  }

  template <bool descends>
  LWOT_KERNEL void run() {
    read();
    int first = 0;
    for (Index step = 0; step == 0 || (descends && step <= program_.descent_steps); ++step) {
      run_products(first);
      block_barrier();
      first = program_.descent_start;
      if (descends) descend(step == 0);
    }
    if (descends) return;
    if (program_.values.data) write_values();
    if (program_.tape.memory.data) record_arrays();
  }

 private:
  LWOT_KERNEL float* at(int row, int place) const {
    return shared_ + (int(resident_floats(kRows, 0)) + row * program_.stride + place);
  }

  LWOT_KERNEL Rows<float> array(int index) const {
    return {at(0, program_.arrays + index * program_.array_size), program_.stride};
  }

  // The block's first row.
  template <class Element>
  LWOT_KERNEL Element* start_of(const ModelRows<Element>& rows, int width) const {
    return rows.data + span_.model * rows.model_stride + span_.first * width;
  }

  LWOT_KERNEL const float* weights_of(const Product& product) const {
    return product.of_second_network ? weights_[1] : weights_[0];
  }

  LWOT_KERNEL static float* scalars(Scalar which) {
    LWOT_SHARED float values[kScalars][kRows];
    static_assert(kScalars * kRows <= kResidentScalars);
    return values[which];
  }

  // Starts to copy the rows. Products read an array's padding too, so that is zero.
  LWOT_KERNEL void read() const {
    const int dim = program_.dim;
    for (int index = 0; index < program_.source_count; ++index) {
      const RowSource& source = program_.sources[index];
      for (int row = warp_; row < rows_; row += kResidentWarps) {
        const Index drawn = span_.first + row - source.given_count;
        const float* from =
            drawn < 0 ? start_of(source.given, dim) + row * dim : Batch(source.sampling, span_.model)(drawn);
        for (int column = lane_index(); column < program_.array_size; column += kWarp)
          start_copy(array(index).at(row, column), from + lesser(column, dim - 1), column < dim);
      }
    }
    const int row = thread_index();
    if (row >= rows_) return;
    const float seed = program_.upstream.data
                           ? start_of(program_.upstream, 1)[row]
                           : program_.seeds[span_.first + row >= program_.sources[0].given_count];
    scalars(kSeed)[row] = seed;
    if (!program_.tape.memory.data) return;
    tape_[program_.tape.ones + span_.slot + row] = 1.0f;
    tape_[program_.tape.seeds + span_.slot + row] = seed;
  }

  // A product's first weights are asked for before the one before it is finished, which hides their latency.
  LWOT_KERNEL void run_products(int first) {
    WarpProduct<kRows, whole> own(program_, warp_);
    for (int index = first;; ++index) {
      const Product& product = program_.products[index];
      if (index < program_.count) own.start(product, weights_of(product));
      if (index == first) {
        finish_copies();
      } else {
        block_barrier();
        add_up(program_.products[index - 1]);
        if (index == program_.count) return;
        block_barrier();
      }
      own.finish(product, at(0, 0), shared_);
    }
  }

  // A warp takes one block of the partial sums at a time.
  LWOT_KERNEL void add_up(const Product& product) const {
    constexpr unsigned kTiles = WarpProduct<kRows, whole>::kTiles;
    const unsigned blocks = kTiles << product.across_bits;
    const int within = 4 * lane_in_group();
    LWOT_UNROLL_BY(1)
    for (unsigned block = warp_; block < blocks; block += kResidentWarps) {
      const int row = block % kTiles * kTileRows + lane_group();
      const int column = product.first_column + block / kTiles * kSide;
      if (column >= product.width || row >= rows_) continue;
      const float* partial = shared_ + block * kPartialSize + partial_place(lane_group(), within);
      Quad sums = load<4>(partial);
      if (product.across_bits == 2) {  // the usual case, with its loads all at once
        constexpr int kNext = 4 * kTiles * kPartialSize;
        sums += load<4>(partial + kNext) + (load<4>(partial + 2 * kNext) + load<4>(partial + 3 * kNext));
      } else {
        LWOT_UNROLL_BY(1)
        for (unsigned other = blocks; other < kResidentWarps * kTiles; other += blocks)
          sums += load<4>(partial + other * kPartialSize);
      }
      finish(product, row, column + within, sums);
    }
  }

  // The arithmetic of passes.h, on four columns.
  LWOT_KERNEL void finish(const Product& product, int row, int column, const Quad& sums) const {
    float* entry = at(row, product.output + column);
    const auto record = [&](int start, const Quad& values) {
      if (product.tape_stride) store(on_tape(start, product.tape_stride, row, column), values);
    };
    const auto keep = [&](const Quad& values) {
      store(entry, values);
      record(product.tape, values);
    };
    // With c the softness, the slope is z^2 / (z^2 + c / 4), and z / (z^2 + c / 4) is the inverse root that
    // the curvature needs. So u is not kept.
    const auto reverse = [&](const Quad& z, const Quad& g) {
      const Quad inverse = z * reciprocal(z * z + kSoftness / 4), slope = z * inverse;
      keep(g * slope);
      if (!product.second_order) return;
      store(entry + program_.slopes, slope);
      store(entry + program_.curvatures, 0.5f * kSoftness * inverse * inverse * inverse * g);
    };

    if (product.kind <= Product::kActivateLast) {
      const Quad z = quad_of([&](int i) { return squareplus(sums[i]); });
      if (product.kind == Product::kActivate) return keep(z);
      const Quad g = scalars(kSeed)[row] * output_weights(weights_of(product), column);
      record(product.other_tape, z);
      reverse(z, g);
    } else if (product.kind == Product::kDeltaOfLayer) {
      reverse(load<4>(entry), sums);
    } else if (product.kind == Product::kQuadratic) {
      keep(scalars(kSeed)[row] * sums);
    } else if (product.kind == Product::kTangentOfQuadratic) {
      keep(sums);
    } else if (product.kind == Product::kToArray) {
      store(entry, product.subtract ? sums - load<4>(at(row, product.subtract + column)) : sums);
    } else if (product.kind == Product::kToResult) {
      const int dim = program_.dim;
      QuadLanes{dim - column}.store(start_of(program_.result, dim) + row * dim + column, sums);
    } else {
      const Quad sloped = sums * load<4>(entry + program_.slopes),
                 bend = load<4>(entry + program_.curvatures);
      if (product.kind == Product::kAdjointOfLayer) return keep(bend + sloped);
      if (product.kind == Product::kTangentOfLayer) {
        store(entry + program_.curvatures, sums * bend);
        return keep(sloped);
      }
      keep(sums * bend);
      record(product.other_tape, sloped);
    }
  }

  // Unlike (u + root) / 2, this does not cancel far below zero, where the slope is found from it.
  LWOT_KERNEL static float squareplus(float u) {
    const float square = u * u + kSoftness, sum = fabsf(u) + square * inverse_root(square);
    return u > 0 ? 0.5f * sum : 0.5f * kSoftness * reciprocal(sum);
  }

  LWOT_KERNEL Quad output_weights(const float* weights, int column) const {
    return nonnegative(
        QuadLanes{program_.last_width - column}.load(weights + program_.output_weights + column));
  }

  LWOT_KERNEL float* on_tape(int start, int stride, int row, int column) const {
    return tape_ + (start + (int(span_.slot) + row) * stride + column);
  }

  // x, and a direction if the rows have room for one.
  LWOT_KERNEL void record_arrays() const {
    const int count = program_.arrays > program_.slopes ? 2 : 1;
    for (int line = warp_; line < count * kRows; line += kResidentWarps) {
      const int row = line % kRows, index = line / kRows;
      for (int column = 4 * lane_index(); row < rows_ && column < program_.dim; column += 4 * kWarp) {
        store(on_tape(program_.tape.arrays[index], program_.tape.array_stride, row, column),
              load<4>(array(index).at(row, column)));
      }
    }
  }

  LWOT_KERNEL void write_values() const {
    for (int row = warp_; row < rows_; row += kResidentWarps) {
      Quad terms{};
      for (int column = 4 * lane_index(); column < program_.dim; column += 4 * kWarp) {
        const Quad q = load<4>(at(row, program_.quadratic_start + column));
        terms += 0.5f * q * q;
      }
      for (int column = 4 * lane_index(); column < program_.last_width; column += 4 * kWarp) {
        terms += load<4>(at(row, program_.last_start + column)) * output_weights(weights_[0], column);
      }
      const float value = warp_sum(terms[0] + terms[1] + terms[2] + terms[3]);
      if (lane_index() == 0) start_of(program_.values, 1)[row] = value;
    }
  }

  LWOT_KERNEL void descend(bool is_first) const {
    ThreadTeam<OneBlock<kResidentThreads>> team;
    const Descent descent{{start_of(program_.result, program_.dim), program_.dim},
                          array(3),
                          array(1),
                          array(2),
                          scalars(kLength),
                          scalars(kKept),
                          scalars(kOverlap)};
    take_step(team, descent, rows_, program_.dim, is_first);
  }

  const Program& program_;
  const RowSpan span_;
  const int rows_, warp_;
  float* const shared_;
  const float* weights_[2];  // the model's, as is the tape
  float* tape_;
};

template <int kRows, bool whole, bool descends>
struct ResidentKernel : Block<kResidentThreads> {
  Index first, count;  // rows
  unsigned spans;
  Program program;
  static_assert(sizeof(Program) + 32 <= 4096, "a kernel's arguments have 4 KB");

  LWOT_KERNEL void operator()(Index block) const {
    const Index model = unsigned(block) / spans, slot = unsigned(block) % spans * Index(kRows);
    ResidentBlock<kRows, whole>(program, {model, first + slot, slot, smaller(kRows, count - slot)})
        .template run<descends>();
  }
};

}  // namespace lwot::gpu
