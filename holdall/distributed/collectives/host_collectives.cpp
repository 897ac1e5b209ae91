#include "holdall/distributed/collectives/host_collectives.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "holdall/distributed/collectives/generic_communicator.h"
#include "holdall/distributed/collectives/reduce.h"
#include "holdall/distributed/messages/progress_engine.h"

namespace holdall::detail {
namespace {

using distributed::DataType;
using distributed::ReduceOp;

// MPI counts in an int.
constexpr std::size_t kMostBytesPerCall = std::size_t{1} << 30;
constexpr std::size_t kMostBytesKept = std::size_t{32} << 20;

// Some parts as one run of bytes: their own memory if they lie back to back, and otherwise a copy.
class JoinedParts {
 public:
  /// The run does not overlap `other`, as engines do not allow that.
  JoinedParts(const Parts& parts, Scratch<std::byte>& scratch, ByteSpan other = {}) : parts_(parts) {
    const auto first = std::ranges::find_if(parts, [](ByteSpan part) { return !part.empty(); });
    if (first == parts.end()) return;
    bytes = {first->data(), total_bytes(parts)};
    is_copy_ = !are_adjacent(parts) || overlap(bytes, other);
    if (is_copy_) bytes = {scratch.resize(bytes.size()), bytes.size()};
  }

  void pack() const {
    std::byte* next = bytes.data();
    for (std::size_t index = 0; is_copy_ && index < parts_.size(); ++index)
      next = std::ranges::copy(parts_[index], next).out;
  }

  void unpack() const {
    const std::byte* next = bytes.data();
    for (std::size_t index = 0; is_copy_ && index < parts_.size(); next += parts_[index++].size())
      std::copy_n(next, parts_[index].size(), parts_[index].data());
  }

  /// Each rank has equally many of the parts.
  std::vector<std::size_t> sizes_by_rank(std::size_t ranks) const {
    std::vector<std::size_t> sizes(ranks);
    for (std::size_t index = 0; index < parts_.size(); ++index)
      sizes[index * ranks / parts_.size()] += parts_[index].size();
    return sizes;
  }

  ByteSpan bytes;

 private:
  const Parts& parts_;
  bool is_copy_ = false;
};

// One of that many pieces of each part, in whole values.
Parts pieces_of(Parts parts, std::size_t width, std::size_t piece, std::size_t pieces) {
  for (ByteSpan& part : parts) {
    const auto start = [&](std::size_t index) { return part.size() / width * index / pieces * width; };
    part = part.subspan(start(piece), start(piece + 1) - start(piece));
  }
  return parts;
}

}  // namespace

bool are_adjacent(std::span<const ByteSpan> parts) {
  const std::byte* end = nullptr;
  for (const ByteSpan part : parts) {
    if (part.empty()) continue;
    if (end != nullptr && part.data() != end) return false;
    end = part.data() + part.size();
  }
  return true;
}

bool overlap(ByteSpan first, ByteSpan second) {
  const auto address = [](ByteSpan bytes) { return reinterpret_cast<std::uintptr_t>(bytes.data()); };
  return std::max(address(first), address(second)) <
         std::min(address(first) + first.size(), address(second) + second.size());
}

HostCollectives::HostCollectives(const std::shared_ptr<ProgressEngine>& progress,
                                 std::shared_ptr<const std::vector<int>> members, int rank,
                                 std::uint64_t context)
    : members_(std::move(members)),
      rank_(rank),
      generic_(make_generic_communicator(progress, members_, rank, context)) {
  if (NativeTransport* transport = progress->native_transport(); transport != nullptr && size() > 1)
    native_ = transport->make_communicator(*members_, context);
}

void HostCollectives::sum(ByteSpan words) {
  communicator().all_reduce(words, reduction_for(ReduceOp::sum, DataType::uint64));
}

std::vector<std::uint64_t> HostCollectives::exchange_sizes(const Parts& inputs) {
  std::vector<std::uint64_t> sent(size());
  std::vector<std::uint64_t> coming(size());
  std::ranges::transform(inputs, sent.begin(), &ByteSpan::size);
  const std::vector<std::size_t> widths(size(), sizeof sent.front());
  communicator().all_to_all(std::as_writable_bytes(std::span(coming)), widths,
                            std::as_writable_bytes(std::span(sent)), widths);
  return coming;
}

void HostCollectives::run(const Collective& call, std::uint64_t sent_bytes) {
  using enum CollectiveKind;
  if (call.is_reduction() && (call.dtype == DataType::float16 || call.dtype == DataType::bfloat16))
    return run_as_float32(call);
  if (call.kind == all_gather) {
    // The input may lie anywhere in the output, so it goes to its place before any piece is filled.
    for (std::size_t index = 0; index < call.inputs.size(); ++index) {
      const ByteSpan target = call.outputs[rank_ * call.inputs.size() + index];
      if (!target.empty()) std::memmove(target.data(), call.inputs[index].data(), target.size());
    }
  }
  // All ranks come to the same number.
  const std::size_t bytes = call.kind == all_to_all       ? sent_bytes
                            : call.kind == gather         ? total_bytes(call.inputs) * size()
                            : call.kind == scatter        ? total_bytes(call.outputs) * size()
                            : call.kind == reduce_scatter ? total_bytes(call.inputs)
                                                          : total_bytes(call.outputs);
  const std::size_t pieces = (bytes + kMostBytesPerCall - 1) / kMostBytesPerCall;
  const std::size_t width = bytes_per_value(call.dtype);
  for (std::size_t piece = 0; piece < pieces; ++piece)
    run_piece(call, pieces_of(call.kind == all_gather ? Parts() : call.inputs, width, piece, pieces),
              pieces_of(call.outputs, width, piece, pieces));
  for (Scratch<std::byte>* scratch : {&packed_inputs_, &packed_outputs_}) {
    if (scratch->size() > kMostBytesKept) *scratch = {};
  }
}

void HostCollectives::run_piece(const Collective& call, const Parts& inputs, const Parts& outputs) {
  using enum CollectiveKind;
  const JoinedParts output(outputs, packed_outputs_);
  const JoinedParts input(inputs, packed_inputs_, output.bytes);
  input.pack();
  if (inputs.empty() && call.kind != scatter) output.pack();
  const Reduction reduction = reduction_for(call.op, call.dtype);
  Communicator& engine =
      !call.is_reduction() || communicator().supports(reduction) ? communicator() : *generic_;
  switch (call.kind) {
    case broadcast: engine.broadcast(output.bytes, call.root); break;
    case all_reduce: engine.all_reduce(output.bytes, reduction); break;
    case reduce: engine.reduce(output.bytes, call.root, reduction); break;
    case all_gather: engine.all_gather(output.bytes, output.sizes_by_rank(size())); break;
    case gather: engine.gather(output.bytes, input.bytes, call.root); break;
    case scatter: engine.scatter(output.bytes, input.bytes, call.root); break;
    case reduce_scatter:
      engine.reduce_scatter(output.bytes, input.bytes, input.sizes_by_rank(size()), reduction);
      break;
    case all_to_all:
      engine.all_to_all(output.bytes, output.sizes_by_rank(size()), input.bytes, input.sizes_by_rank(size()));
  }
  if (call.kind == reduce && rank_ != call.root) return;
  if (call.op == ReduceOp::avg) divide(reduction.dtype, output.bytes, size());
  output.unpack();
}

// A sum of 16-bit floats would be rounded at every step, and could overflow before it is divided.
void HostCollectives::run_as_float32(const Collective& call) {
  Collective wide{.kind = call.kind, .dtype = DataType::float32, .op = call.op, .root = call.root};
  const Scratch<float> floats((total_bytes(call.inputs) + total_bytes(call.outputs)) / 2);
  float* next = floats.data();
  const auto widened = [&](ByteSpan part) {
    const std::span<float> values(std::exchange(next, next + part.size() / 2), part.size() / 2);
    widen_halves(call.dtype, part, values);
    return std::as_writable_bytes(values);
  };
  for (const ByteSpan part : call.outputs) wide.outputs.push_back(widened(part));
  for (const ByteSpan part : call.inputs) wide.inputs.push_back(widened(part));
  run(wide);
  if (call.kind == CollectiveKind::reduce && rank_ != call.root) return;
  next = floats.data();
  for (const ByteSpan part : call.outputs)
    narrow_to_halves(call.dtype, {std::exchange(next, next + part.size() / 2), part.size() / 2}, part);
}

}  // namespace holdall::detail
