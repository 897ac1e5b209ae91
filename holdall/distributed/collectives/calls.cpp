// The collectives of a ProcessGroup: checking a call's arguments, and describing it to the back end.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/random.h"
#include "holdall/distributed/collectives/reduce.h"
#include "holdall/distributed/group_state.h"

namespace holdall::distributed {
namespace {

using detail::ByteSpan;
using detail::CollectiveKind;
using detail::fail;
using detail::GroupState;
using detail::Parts;

// A list made by repeating one array would be filled by all ranks at once.
void check_apart(Parts outputs, const Parts& inputs) {
  std::erase_if(outputs, [](ByteSpan bytes) { return bytes.empty(); });
  std::ranges::sort(outputs, std::less{}, [](ByteSpan bytes) { return bytes.data(); });
  if (std::ranges::adjacent_find(outputs, detail::overlap) != outputs.end())
    fail("the output arrays overlap each other");
  for (const ByteSpan input : inputs) {
    const auto next = std::ranges::upper_bound(outputs, input.data(), std::less{},
                                               [](ByteSpan bytes) { return bytes.data() + bytes.size(); });
    if (next != outputs.end() && detail::overlap(*next, input)) fail("the output overlaps the input");
  }
}

enum class Use : std::uint8_t { read, filled };

class Call : public detail::Collective {
 public:
  Call(GroupState& group, CollectiveKind its_kind) : Collective{.kind = its_kind}, group_(group) {}

  int ranks() const { return static_cast<int>(group_.members->size()); }

  void set_root(int rank, std::string_view role) {
    group_.checked_global(rank, role);
    root = rank;
  }

  ByteSpan add(const ArrayView& array, std::string_view role, Use use) {
    if (use == Use::filled) detail::check_writable(array, role);
    if (arrays.empty()) dtype = array.dtype;
    if (array.dtype != dtype)
      fail("{} holds {}, and the other arrays {}", role, name_of(array.dtype), name_of(dtype));
    if (!arrays.empty() && arrays.front().stream.has_value() != array.stream.has_value())
      fail("some arrays are on the host and some on a GPU, among them {}", role);
    return arrays.emplace_back(array).bytes();
  }

  Parts add_all(std::span<const ArrayView> some, std::string_view role, Use use) {
    Parts parts;
    for (const ArrayView& array : some) parts.push_back(add(array, role, use));
    return parts;
  }

  Parts add_by_rank(std::span<const ArrayView> some, std::string_view role, Use use) {
    if (std::ssize(some) != ranks())
      fail("{} needs one array for each of {} ranks, not {}", role, ranks(), some.size());
    return add_all(some, role, use);
  }

  /// For the list of a gather or a scatter, whose arrays must be as long as `own`.
  Parts add_at_root(std::span<const ArrayView> some, std::string_view role, Use use, ByteSpan own) {
    if (group_.rank != root && !some.empty()) fail("{} must be empty on every rank but the root", role);
    Parts parts = group_.rank == root ? add_by_rank(some, role, use) : Parts();
    for (const ByteSpan part : parts) {
      if (part.size() != own.size())
        fail("each array of {} must hold {} values, not {}", role, count_of(own), count_of(part));
    }
    return parts;
  }

  void check_own(ByteSpan output, ByteSpan input) const {
    if (output.size() != input.size())
      fail("this rank's own part has {} values in the input and {} in the output", count_of(input),
           count_of(output));
  }

  std::string describe_counts(const Parts& parts) const {
    std::vector<std::size_t> counts;
    std::uint64_t digest = 0;
    for (const ByteSpan part : parts)
      digest = detail::random_bits(digest, counts.emplace_back(count_of(part)));
    if (std::ranges::count(counts, counts.front()) == std::ssize(counts))
      return fmt::format(", count={}", counts.front());
    return counts.size() <= 16 ? fmt::format(", counts=[{}]", fmt::join(counts, ", "))
                               : fmt::format(", counts with the hash {:x}", digest);
  }

  std::string set_op(ReduceOp its) {
    detail::check_reduction(its, dtype);
    op = its;
    return fmt::format(", op={}", name_of(op));
  }

  /// The two texts go around the dtype in its signature.
  Work start(std::string_view name, std::string_view before, std::string_view after) {
    signature = fmt::format("{}(pg={}{}, dtype={}{})", name, group_.name, before, name_of(dtype), after);
    return group_.backend->start_collective(group_, std::move(*this));
  }

 private:
  std::size_t count_of(ByteSpan part) const { return part.size() / bytes_per_value(dtype); }

  GroupState& group_;
};

// If `describe(call)` refuses the arguments, the other ranks fail in their call too.
template <class Describe>
Work start_call(GroupState& group, CollectiveKind kind, const Describe& describe) {
  return group.checked([&] {
    Call call(group, kind);
    return describe(call);
  });
}

std::vector<ArrayView> split(const ArrayView& array, std::string_view role, int ranks,
                             std::span<const std::int64_t> sizes) {
  const std::int64_t rows = array.shape.empty() ? 1 : array.shape.front();
  if (sizes.empty() && rows % ranks != 0)
    fail("{} has {} rows, which {} ranks cannot share equally", role, rows, ranks);
  const bool fit = std::ssize(sizes) == ranks &&
                   std::ranges::all_of(sizes, [&](std::int64_t size) { return size >= 0 && size <= rows; }) &&
                   std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0}) == rows;
  if (!sizes.empty() && !fit)
    fail("the split sizes of {} must be {} numbers that add up to its {} rows, not [{}]", role, ranks, rows,
         fmt::format("{}", fmt::join(sizes, ", ")));
  std::vector<ArrayView> parts(ranks, array);
  std::byte* next = array.bytes().data();
  for (int rank = 0; rank < ranks; ++rank) {
    if (!array.shape.empty()) parts[rank].shape.front() = sizes.empty() ? rows / ranks : sizes[rank];
    parts[rank].data = next;
    next += parts[rank].bytes().size();
  }
  return parts;
}

std::vector<ArrayView> split_like(ArrayView whole, std::string_view role, int ranks, const ArrayView& part) {
  if (whole.count() != part.count() * ranks)
    fail("{} must hold {} values for each of {} ranks, and holds {}", role, part.count(), ranks,
         whole.count());
  whole.shape = {static_cast<std::int64_t>(whole.count())};
  return split(whole, role, ranks, {});
}

}  // namespace

Work ProcessGroup::barrier() const {
  return state_->start_collective({.signature = fmt::format("barrier(pg={})", name())});
}

void ProcessGroup::monitored_barrier(std::optional<std::chrono::nanoseconds> timeout) const {
  state_->checked([&] {
    if (timeout && timeout->count() <= 0) fail("the timeout must be positive");
  });
  state_->start_collective({.signature = fmt::format("monitored_barrier(pg={})", name()), .limit = timeout})
      .wait();
}

Work ProcessGroup::broadcast(const ArrayView& array, int source) const {
  return start_call(*state_, CollectiveKind::broadcast, [&](Call& call) {
    call.set_root(source, "the source");
    call.outputs = {call.add(array, "the array", rank() == source ? Use::read : Use::filled)};
    return call.start("broadcast", fmt::format(", group_src={}", source), call.describe_counts(call.outputs));
  });
}

Work ProcessGroup::all_reduce(const ArrayView& array, ReduceOp op) const {
  return start_call(*state_, CollectiveKind::all_reduce, [&](Call& call) {
    call.outputs = {call.add(array, "the array", Use::filled)};
    return call.start("all_reduce", call.set_op(op), call.describe_counts(call.outputs));
  });
}

Work ProcessGroup::all_reduce_coalesced(std::span<const ArrayView> arrays, ReduceOp op) const {
  return start_call(*state_, CollectiveKind::all_reduce, [&](Call& call) {
    if (arrays.empty()) fail("all_reduce_coalesced needs at least one array");
    call.outputs = call.add_all(arrays, "an array", Use::filled);
    check_apart(call.outputs, {});
    return call.start("all_reduce_coalesced", call.set_op(op),
                      fmt::format(", arrays={}{}", arrays.size(), call.describe_counts(call.outputs)));
  });
}

Work ProcessGroup::reduce(const ArrayView& array, int destination, ReduceOp op) const {
  return start_call(*state_, CollectiveKind::reduce, [&](Call& call) {
    call.set_root(destination, "the destination");
    call.outputs = {call.add(array, "the array", rank() == destination ? Use::filled : Use::read)};
    return call.start("reduce", fmt::format(", group_dst={}{}", destination, call.set_op(op)),
                      call.describe_counts(call.outputs));
  });
}

Work ProcessGroup::all_gather(std::span<const ArrayView> outputs, const ArrayView& input) const {
  return start_call(*state_, CollectiveKind::all_gather, [&](Call& call) {
    call.inputs = {call.add(input, "the input", Use::read)};
    call.outputs = call.add_by_rank(outputs, "the output", Use::filled);
    call.check_own(call.outputs[rank()], call.inputs.front());
    check_apart(call.outputs,
                input.stream && input.data != call.outputs[rank()].data() ? call.inputs : Parts());
    return call.start("all_gather", "", call.describe_counts(call.outputs));
  });
}

Work ProcessGroup::all_gather_coalesced(std::span<const std::vector<ArrayView>> outputs,
                                        std::span<const ArrayView> inputs) const {
  return start_call(*state_, CollectiveKind::all_gather, [&](Call& call) {
    if (inputs.empty()) fail("all_gather_coalesced needs at least one input");
    if (std::ssize(outputs) != size())
      fail("the output needs one list for each of {} ranks, not {}", size(), outputs.size());
    call.inputs = call.add_all(inputs, "the input", Use::read);
    for (const std::vector<ArrayView>& list : outputs) {
      if (list.size() != inputs.size())
        fail("each list of the output needs {} arrays, as the input has, not {}", inputs.size(), list.size());
      std::ranges::copy(call.add_all(list, "the output", Use::filled), std::back_inserter(call.outputs));
    }
    for (std::size_t index = 0; index < inputs.size(); ++index)
      call.check_own(outputs[rank()][index].bytes(), call.inputs[index]);
    check_apart(call.outputs, call.inputs);
    return call.start("all_gather_coalesced", "",
                      fmt::format(", arrays={}{}", inputs.size(), call.describe_counts(call.outputs)));
  });
}

Work ProcessGroup::gather(std::span<const ArrayView> outputs, const ArrayView& input, int destination) const {
  return start_call(*state_, CollectiveKind::gather, [&](Call& call) {
    call.set_root(destination, "the destination");
    call.inputs = {call.add(input, "the input", Use::read)};
    call.outputs = call.add_at_root(outputs, "the output", Use::filled, call.inputs.front());
    check_apart(call.outputs,
                rank() == destination && input.data != call.outputs[rank()].data() ? call.inputs : Parts());
    return call.start("gather", fmt::format(", group_dst={}", destination),
                      call.describe_counts(call.inputs));
  });
}

Work ProcessGroup::scatter(const ArrayView& output, std::span<const ArrayView> inputs, int source) const {
  return start_call(*state_, CollectiveKind::scatter, [&](Call& call) {
    call.set_root(source, "the source");
    call.outputs = {call.add(output, "the output", Use::filled)};
    call.inputs = call.add_at_root(inputs, "the input", Use::read, call.outputs.front());
    if (rank() == source && output.data != call.inputs[rank()].data()) check_apart(call.outputs, call.inputs);
    return call.start("scatter", fmt::format(", group_src={}", source), call.describe_counts(call.outputs));
  });
}

Work ProcessGroup::reduce_scatter(const ArrayView& output, std::span<const ArrayView> inputs,
                                  ReduceOp op) const {
  return start_call(*state_, CollectiveKind::reduce_scatter, [&](Call& call) {
    call.outputs = {call.add(output, "the output", Use::filled)};
    call.inputs = call.add_by_rank(inputs, "the input", Use::read);
    const ByteSpan own = call.inputs[rank()];
    call.check_own(call.outputs.front(), own);
    if (output.data != own.data()) check_apart(call.outputs, output.stream ? call.inputs : Parts{own});
    return call.start("reduce_scatter", call.set_op(op), call.describe_counts(call.inputs));
  });
}

Work ProcessGroup::all_to_all(std::span<const ArrayView> outputs, std::span<const ArrayView> inputs) const {
  return start_call(*state_, CollectiveKind::all_to_all, [&](Call& call) {
    call.inputs = call.add_by_rank(inputs, "the input", Use::read);
    call.outputs = call.add_by_rank(outputs, "the output", Use::filled);
    check_apart(call.outputs, call.inputs);
    call.check_own(call.outputs[rank()], call.inputs[rank()]);
    return call.start("all_to_all", "", "");
  });
}

Work ProcessGroup::all_gather_into_tensor(const ArrayView& output, const ArrayView& input) const {
  return all_gather(state_->checked([&] { return split_like(output, "the output", size(), input); }), input);
}

Work ProcessGroup::reduce_scatter_tensor(const ArrayView& output, const ArrayView& input, ReduceOp op) const {
  return reduce_scatter(output,
                        state_->checked([&] { return split_like(input, "the input", size(), output); }), op);
}

Work ProcessGroup::all_to_all_single(const ArrayView& output, const ArrayView& input,
                                     std::span<const std::int64_t> output_split_sizes,
                                     std::span<const std::int64_t> input_split_sizes) const {
  const auto [outputs, inputs] = state_->checked([&] {
    return std::pair(split(output, "the output", size(), output_split_sizes),
                     split(input, "the input", size(), input_split_sizes));
  });
  return all_to_all(outputs, inputs);
}

}  // namespace holdall::distributed
