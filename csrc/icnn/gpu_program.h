// A job of jobs.h as a list of products, for a block that keeps its rows in shared memory (gpu_resident.h).
// One short loop then runs every pass, which keeps the kernel within its registers and instruction cache.
//
// A row has one *working plane*, in which each pass of passes.h replaces the last: z, delta, the tangent, the
// adjoint. A second derivative adds a plane of slopes and one of curvatures. Then come arrays as wide as x.
// What the weights' gradient will need is also written to the tape in global memory.
#pragma once

#include "common/gpu_quad.h"
#include "icnn/jobs.h"

namespace lwot::gpu {

constexpr int kSide = 16;  // of a tile of weights. In shared memory, layers are padded to whole tiles.
constexpr int kResidentWarps = 16, kResidentThreads = kResidentWarps * kWarp;
constexpr int kMostColumns = kResidentWarps * kSide;  // of a Product; a wider layer takes several

// What a job asks of its block.
struct Needs {
  Order order;
  int arrays;
  bool tape;
};

// Places in a row of shared memory.
struct RowLayout {
  Index start[kMostLayers + 1];  // of each layer in the working plane
  Index slopes, curvatures;      // from a layer's start
  Index arrays, array_size, stride;

  RowLayout(const IcnnShape& shape, const Needs& needs) : array_size(round_up(shape.dim, kSide)) {
    start[0] = 0;
    for (int l = 0; l < shape.layers; ++l) start[l + 1] = start[l] + round_up(shape.width[l], kSide);
    const Index plane = start[shape.layers];
    slopes = plane + array_size;
    curvatures = slopes + plane;
    arrays = needs.order == Order::kSecond ? curvatures + plane : slopes;
    stride = (arrays + needs.arrays * array_size) | kSide;  // neighbouring rows then lie in different banks
  }

  int array(int index) const { return int(arrays + index * array_size); }
};

// A place or a width in a row. A row that fits in shared memory is short enough.
using Short = std::uint16_t;

// Up to kSide steps along the depth of a product.
struct alignas(8) Step {
  int matrix;         // where they start in the weights
  Short pitch;        // between the matrix's rows
  std::uint8_t tile;  // where the other factor starts in a row of shared memory, in units of kSide
  std::uint8_t depth;
};

// A sum over some Steps, and what becomes of it. A warp takes one tile of the columns, and warps that are
// left over share the steps.
struct alignas(16) Product {
  enum Kind : std::uint8_t {
    // From below, with the bias.
    kActivate,      // to z
    kActivateLast,  // to z, and at once to delta
    kQuadratic,     // to q
    // From below.
    kTangentOfLayer,
    kTangentOfLast,  // and at once the adjoint
    kTangentOfQuadratic,
    // With the matrices transposed.
    kDeltaOfLayer,
    kAdjointOfLayer,
    kToArray,
    kToResult,
  };

  Kind kind;
  bool second_order, of_second_network, clamp;
  Short first_step, end_step;
  Short end_of_input, input;  // the steps before this end multiply the array that starts at `input`
  Short across_bits;          // the logarithm of the count of warps across the columns
  Short first_column, width;  // in the layer, and the layer's
  Short output;               // where the layer's result goes in a row
  Short subtract;             // for kToArray: an array to take from the result, unless zero
  Short tape_stride;          // zero if nothing is recorded
  int tape, other_tape;       // where on the tape the result goes, and z or the tangent of the last layer

  LWOT_KERNEL bool has_bias() const { return kind <= kQuadratic; }
  LWOT_KERNEL bool transposed() const { return kind >= kDeltaOfLayer; }
};

// Rows in global memory, with a leading dimension over models.
template <class Element>
struct ModelRows {
  Element* data;
  Index model_stride;
};

// Where the rows of an array come from: the first `given_count` are given, and the rest are a drawn batch.
struct RowSource {
  ModelRows<const float> given;
  Index given_count;
  Sampling sampling;
};

// It is a kernel's argument, and so under 4 KB.
struct Program {
  static constexpr int kMostProducts = 56, kMostSteps = 216;

  // Whether the longest job, a step of psi, fits for this network.
  static bool can_hold(const IcnnShape& shape) {
    Index products = 2 * ceil_div(shape.dim, kMostColumns), steps = 0;
    for (int l = 0; l <= shape.layers; ++l) {
      products += (l < shape.layers - 1 ? 6 : 3) * ceil_div(shape.width[l], kMostColumns);
      const int uses = 1 + (l < shape.layers - 1) + (0 < l && l < shape.layers);
      steps += ceil_div(shape.dim, kSide) + uses * ceil_div(shape.width[l], kSide);
    }
    return products <= kMostProducts && steps <= kMostSteps;
  }

  int count = 0;
  int descent_start = 0;  // invert.h repeats the products from here on
  Index descent_steps = -1;
  int dim, stride, slopes, curvatures, arrays, array_size;
  int last_start, last_width, quadratic_start, output_weights;
  bool whole = true;  // no tile of weights is ragged or misaligned
  const float* weights[2];
  Index size;  // of a model's weights

  int source_count = 1;
  RowSource sources[2] = {};             // of the first arrays
  ModelRows<const float> upstream = {};  // the seeds, if it has data
  float seeds[2] = {1, 1};               // of given rows, and of drawn ones
  ModelRows<float> result = {}, values = {};

  struct {
    ModelRows<float> memory = {};  // it has no data if nothing is recorded
    int ones, seeds;
    int arrays[2], array_stride;  // x and the direction
  } tape;

  Product products[kMostProducts];
  Step steps[kMostSteps];
};

// Writes a Program, pass by pass.
class ProgramWriter {
 public:
  // One of a job's networks. Only the first is ever recorded.
  struct Network {
    int index;
    bool projected;  // no convex weight is negative
  };

  Program program;

  ProgramWriter(const IcnnShape& shape, const Needs& needs, const Workspace& workspace, const float* first,
                const float* second = nullptr)
      : shape_(shape),
        layout_(shape, needs),
        tape_{workspace.layout, needs.tape ? workspace.data : nullptr, 0} {
    program.dim = int(shape.dim);
    program.stride = int(layout_.stride);
    program.slopes = int(layout_.slopes);
    program.curvatures = int(layout_.curvatures);
    program.arrays = int(layout_.arrays);
    program.array_size = int(layout_.array_size);
    program.last_start = int(layout_.start[shape.layers - 1]);
    program.last_width = int(shape.width[shape.layers - 1]);
    program.quadratic_start = int(layout_.start[shape.layers]);
    program.output_weights = int(shape.convex_start[shape.layers]);
    program.weights[0] = first;
    program.weights[1] = second;
    program.size = shape.size;
    for (int l = 0; l <= shape.layers; ++l) program.whole &= shape.width[l] % kSide == 0;
    for (const float* weights : {first, second})
      program.whole &= reinterpret_cast<std::uintptr_t>(weights) % sizeof(Quad) == 0;
    list_steps();
    if (!tape_.data) return;
    program.tape.memory = {workspace.data, workspace.size};
    program.tape.ones = on_tape(tape_.scalars(kOne));
    program.tape.seeds = on_tape(tape_.scalars(kSeed));
    program.tape.arrays[0] = on_tape(tape_.x().data);
    program.tape.arrays[1] = on_tape(tape_.direction().data);
    program.tape.array_stride = int(tape_.x().stride);
  }

  // On the rows in array `x`. Unless the order is zeroth, the reverse pass follows.
  void differentiate(Network network, int x, Order order) {
    const int last = shape_.layers - 1;
    second_order_ = order == Order::kSecond;
    for (int l = 0; l < last; ++l) from_below(network, Product::kActivate, l, x, kValue);
    if (order == Order::kZeroth) {
      from_below(network, Product::kActivate, last, x, kValue);
    } else {
      from_below(network, Product::kActivateLast, last, x, kDelta, kValue);
    }
    from_below(network, Product::kQuadratic, last + 1, x, kValue);
    if (order == Order::kZeroth) return;
    for (int l = last - 1; l >= 0; --l) from_above(network, Product::kDeltaOfLayer, l, kDelta);
  }

  // Along array 1.
  void differentiate_again(Network network) {
    const int last = shape_.layers - 1;
    for (int l = 0; l < last; ++l) from_below(network, Product::kTangentOfLayer, l, 1, kTangent);
    from_below(network, Product::kTangentOfLast, last, 1, kAdjoint, kTangent);
    from_below(network, Product::kTangentOfQuadratic, last + 1, 1, kAdjoint);
    for (int l = last - 1; l >= 0; --l) from_above(network, Product::kAdjointOfLayer, l, kAdjoint);
  }

  // The derivative in x that the working plane stands for.
  void to_array(Network network, int array, bool less_array_0 = false) {
    Product product = to_input(network, Product::kToArray);
    product.output = Short(layout_.array(array));
    product.subtract = Short(less_array_0 ? layout_.array(0) : 0);
    add(product);
  }

  void to_result(Network network, ModelRows<float> result) {
    program.result = result;
    add(to_input(network, Product::kToResult));
  }

  // From the point in array 1 towards the target in array 0.
  void invert(Network network, ModelRows<float> result, Index steps) {
    program.result = result;
    program.descent_start = program.count;
    program.descent_steps = steps;
    differentiate(network, 1, Order::kFirst);
    to_array(network, 2, true);
  }

 private:
  struct Steps {
    int first, end;
  };

  // The steps of one matrix, whose other factor starts at `left` in a row.
  void list(Steps& steps, Index matrix, Index left, Index depth, Index pitch, bool transposed) {
    for (Index k = 0; k < depth; k += kSide) {
      program.steps[steps.end++] = {int(matrix + k * (transposed ? 1 : pitch)), Short(pitch),
                                    std::uint8_t((left + k) / kSide),
                                    std::uint8_t(smaller(kSide, depth - k))};
    }
  }

  void list_steps() {
    const Index *width = shape_.width, *start = layout_.start;
    to_input_ = {0, 0};
    for (int l = 0; l <= shape_.layers; ++l)
      list(to_input_, shape_.input_start[l], start[l], width[l], width[l], true);
    int end = to_input_.end;
    for (int l = 0; l <= shape_.layers; ++l) {
      const bool has_convex = 0 < l && l < shape_.layers;
      Steps& below = from_below_[l] = {end, end};
      list(below, shape_.input_start[l], 0, shape_.dim, width[l], false);
      if (has_convex) list(below, shape_.convex_start[l], start[l - 1], width[l - 1], width[l], false);
      end = below.end;
      if (!has_convex) continue;
      Steps& above = from_above_[l - 1] = {end, end};
      list(above, shape_.convex_start[l], start[l], width[l], width[l], true);
      end = above.end;
    }
  }

  int on_tape(const float* place) const { return int(place - tape_.data); }

  Product product_of(Network network, Product::Kind kind, int l, Steps steps) const {
    Product product{};
    product.kind = kind;
    product.second_order = second_order_;
    product.of_second_network = network.index == 1;
    product.clamp = !network.projected;
    product.first_step = Short(steps.first);
    product.end_step = Short(steps.end);
    product.width = Short(shape_.width[l]);
    product.output = Short(layout_.start[l]);
    return product;
  }

  Product recorded(Product product, int l, Plane plane, Plane other) const {
    if (!tape_.data || product.of_second_network) return product;
    product.tape_stride = Short(tape_(plane, l).stride);
    product.tape = on_tape(tape_(plane, l).data);
    product.other_tape = on_tape(tape_(other, l).data);
    return product;
  }

  void add(Product product) {
    for (; product.first_column < product.width; product.first_column += kMostColumns) {
      const Index columns = smaller(kMostColumns, product.width - product.first_column);
      product.across_bits = Short(bits_for(int(ceil_div(columns, kSide))));
      program.products[program.count++] = product;
    }
  }

  void from_below(Network network, Product::Kind kind, int l, int array, Plane plane, Plane other = kValue) {
    Product product = product_of(network, kind, l, from_below_[l]);
    product.input = Short(layout_.array(array));
    product.end_of_input = Short(product.first_step + ceil_div(shape_.dim, kSide));
    add(recorded(product, l, plane, other));
  }

  void from_above(Network network, Product::Kind kind, int l, Plane plane) {
    add(recorded(product_of(network, kind, l, from_above_[l]), l, plane, plane));
  }

  Product to_input(Network network, Product::Kind kind) const {
    Product product = product_of(network, kind, shape_.layers, to_input_);
    product.clamp = false;
    return product;
  }

  const IcnnShape& shape_;
  const RowLayout layout_;
  const Tape tape_;
  Steps from_below_[kMostLayers + 1], from_above_[kMostLayers], to_input_;
  bool second_order_ = false;
};

// The jobs of jobs.h.

inline Needs needs_of(const IcnnProblem& problem) {
  const bool second = problem.pass == IcnnPass::kGradientBackward;
  return {second ? Order::kSecond : Order::kFirst, second ? 2 : 1, problem.dL_dweights != nullptr};
}
inline Needs needs_of(const InvertProblem&) { return {Order::kFirst, 4, false}; }
inline Needs needs_of(const MinimaxProblem&) { return {Order::kSecond, 4, true}; }  // no job needs more

template <class Job>
Needs needs_of(const Job& job) {
  return needs_of(job.problem);
}
inline Needs needs_of(const PsiJob&) { return {Order::kSecond, 2, true}; }
inline Needs needs_of(const MapJob&) { return {Order::kFirst, 4, false}; }
inline Needs needs_of(const PhiJob&) { return {Order::kFirst, 1, true}; }

template <IcnnPass pass>
Program program_of(const ApplyJob<pass>& job) {
  const IcnnProblem& problem = job.problem;
  const Index size = problem.rows * problem.shape.dim;
  ProgramWriter writer(problem.shape, needs_of(job), job.workspace, problem.weights);
  Program& program = writer.program;
  const ProgramWriter::Network f{0, false};
  program.sources[0] = {{problem.x, size}, problem.rows, {}};
  if (pass == IcnnPass::kValueBackward) program.upstream = {problem.upstream, problem.rows};
  if (pass == IcnnPass::kValue) {
    writer.differentiate(f, 0, Order::kZeroth);
    program.values = {problem.result, problem.rows};
    return program;
  }
  writer.differentiate(f, 0, needs_of(job).order);
  if (pass == IcnnPass::kGradientBackward) {
    program.sources[program.source_count++] = {{problem.upstream, size}, problem.rows, {}};
    writer.differentiate_again(f);
  }
  if (problem.result) writer.to_result(f, {problem.result, size});
  return program;
}

inline Program program_of(const InvertJob& job) {
  const InvertProblem& problem = job.problem;
  const Index size = problem.rows * problem.shape.dim;
  ProgramWriter writer(problem.shape, needs_of(job), job.workspace, problem.weights);
  writer.program.source_count = 2;
  writer.program.sources[0] = {{problem.y, size}, problem.rows, {}};
  writer.program.sources[1] = {{problem.x, size}, problem.rows, {}};
  writer.invert({0, false}, {problem.x, size}, problem.steps);
  return writer.program;
}

inline ModelRows<float> images_of(const MinimaxJob& job) {
  return {job.workspace.data + job.workspace.mapped, job.workspace.size};
}

inline ProgramWriter writer_on_batch_of_psi(const MinimaxJob& job, const Needs& needs) {
  const MinimaxProblem& problem = job.problem;
  ProgramWriter writer(problem.shape, needs, job.workspace, problem.psi.state.weights,
                       problem.phi.state.weights);
  writer.program.sources[0].sampling = job.sampling(false);
  return writer;
}

inline Program program_of(const PsiJob& job) {
  ProgramWriter writer = writer_on_batch_of_psi(job, needs_of(job));
  const ProgramWriter::Network psi{0, job.step > 0}, phi{1, job.step >= job.problem.psi.steps};
  writer.differentiate(psi, 0, Order::kSecond);
  writer.to_array(psi, 1);
  writer.differentiate(phi, 1, Order::kFirst);
  writer.to_array(phi, 1, true);
  writer.differentiate_again(psi);
  return writer.program;
}

inline Program program_of(const MapJob& job) {
  ProgramWriter writer = writer_on_batch_of_psi(job, needs_of(job));
  const ProgramWriter::Network psi{0, true}, phi{1, job.step >= job.problem.psi.steps};
  writer.differentiate(psi, 0, Order::kFirst);
  if (job.problem.refine_steps == 0) {
    writer.to_result(psi, images_of(job));
  } else {
    writer.to_array(psi, 1);
    writer.invert(phi, images_of(job), job.problem.refine_steps);
  }
  return writer.program;
}

inline Program program_of(const PhiJob& job) {
  const MinimaxProblem& problem = job.problem;
  ProgramWriter writer(problem.shape, needs_of(job), job.workspace, problem.phi.state.weights);
  const ModelRows<float> images = images_of(job);
  writer.program.sources[0] = {{images.data, images.model_stride}, problem.psi.batch, job.sampling(true)};
  writer.program.seeds[0] = job.image_seed();
  writer.program.seeds[1] = job.y_seed();
  writer.differentiate({0, job.step > 0}, 0, Order::kFirst);
  return writer.program;
}

}  // namespace lwot::gpu
