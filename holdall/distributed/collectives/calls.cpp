// Each collective starts with a message from every rank to every other, which carries its signature. So if
// any two ranks disagree, all of them notice.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/random.h"
#include "holdall/distributed/collectives/reduce.h"
#include "holdall/distributed/group_state.h"
#include "holdall/distributed/nccl/nccl_backend.h"

namespace holdall::distributed {
namespace {

using detail::check_writable;
using detail::GpuTransfer;
using detail::GroupState;
using detail::Round;
using Bytes = std::span<std::byte>;
using BytesByRank = std::vector<Bytes>;

// Up to this much traffic, one round of whole arrays is quicker than two rounds of slices.
constexpr std::size_t kOneRoundBytes = std::size_t{512} << 10;

// What the steps of a collective need. They must not own the group, whose end waits for their thread.
struct Circle {
  /// Each rank starts with its neighbour, so that they do not all send to one.
  Round round(const BytesByRank& sends, const BytesByRank& receives) const {
    Round messages;
    for (std::size_t distance = 1; distance < size(); ++distance) {
      const std::size_t peer = (rank + distance) % size();
      messages.push_back({.is_send = true, .peer = (*members)[peer], .dtype = dtype, .bytes = sends[peer]});
      messages.push_back({.peer = (*members)[peer], .dtype = dtype, .bytes = receives[peer]});
    }
    return messages;
  }

  /// Every rank has its own slice, and gets the others.
  Round share(const BytesByRank& slices) const { return round(BytesByRank(size(), slices[rank]), slices); }

  BytesByRank slices(Bytes whole) const {
    const std::size_t width = bytes_per_value(dtype);
    const auto start = [&](std::size_t part) { return whole.size() / width * part / size() * width; };
    BytesByRank parts;
    for (std::size_t part = 0; part < size(); ++part)
      parts.push_back(whole.subspan(start(part), start(part + 1) - start(part)));
    return parts;
  }

  std::size_t size() const { return members->size(); }

  std::shared_ptr<const std::vector<int>> members;
  std::size_t rank = 0;
  DataType dtype{};
};

class Collective {
 public:
  Collective(GroupState& group, DataType dtype, std::string_view name, const std::string& arguments)
      : circle{group.members, static_cast<std::size_t>(group.rank), dtype}, group_(group) {
    operation->signature = fmt::format("{}(pg={}{})", name, group.name, arguments);
    operation->keep = owners_;
  }

  Bytes use(const ArrayView& array, std::string_view role, bool is_filled) {
    if (is_filled) check_writable(array, role);
    if (array.dtype != circle.dtype)
      detail::fail("{} holds {}, and the other arrays {}", role, name_of(array.dtype), name_of(circle.dtype));
    if (array.owner) owners_->push_back(array.owner);
    if (!is_on_gpu_.has_value()) is_on_gpu_ = array.stream.has_value();
    if (is_on_gpu() != array.stream.has_value())
      detail::fail("some arrays are on the host and some on a GPU, among them {}", role);
    if (array.stream) errand_.inputs.push_back(group_.courier().await_array(array, role));
    return array.bytes();
  }

  BytesByRank use(std::span<const ArrayView> arrays, std::string_view role, bool is_filled) {
    if (arrays.size() != circle.size())
      detail::fail("{} needs one array for each of {} ranks, not {}", role, circle.size(), arrays.size());
    BytesByRank bytes;
    for (const ArrayView& array : arrays) bytes.push_back(use(array, role, is_filled));
    return bytes;
  }

  /// Sends part r to rank r, and combines what the ranks send to this one into `result`.
  void reduce_parts(const BytesByRank& parts, Bytes result, ReduceOp op) {
    detail::check_reduction(op, circle.dtype);
    const std::size_t bytes = result.size();
    const std::shared_ptr<std::byte[]> scratch =
        std::make_unique_for_overwrite<std::byte[]>(bytes * (circle.size() - 1));
    BytesByRank received;
    std::vector<const std::byte*> sources;
    for (std::size_t rank = 0; rank < circle.size(); ++rank) {
      received.push_back(rank == circle.rank
                             ? parts[rank]
                             : Bytes(scratch.get() + (rank - (rank > circle.rank ? 1 : 0)) * bytes, bytes));
      sources.push_back(received.back().data());
    }
    operation->round = circle.round(parts, received);
    operation->steps.emplace_back([op, dtype = circle.dtype, sources, result, scratch] {
      detail::reduce(op, dtype, sources, result);
      return Round();
    });
  }

  void then_share(const BytesByRank& slices) {
    operation->steps.emplace_back([its = circle, slices] { return its.share(slices); });
  }

  bool is_on_gpu() const { return is_on_gpu_.value_or(false); }

  /// The messages then carry only the signature, and the id of the group's communicator.
  void use_gpus(std::vector<GpuTransfer> transfers) {
    const auto id = std::make_shared<detail::CommunicatorId>();
    if (circle.rank == 0) *id = group_.courier().id_for(group_.context);
    BytesByRank receives(circle.size());
    receives.front() = *id;
    operation->signature.insert(operation->signature.size() - 1, ", on GPUs");
    operation->round = Circle{circle.members, circle.rank}.round(
        BytesByRank(circle.size(), circle.rank == 0 ? Bytes(*id) : Bytes()), receives);
    operation->is_held = true;
    owners_->push_back(id);
    errand_.operations = {{operation, std::move(transfers)}};
    errand_.context = group_.context;
    errand_.rank = group_.rank;
    errand_.size = static_cast<int>(circle.size());
    errand_.id = id;
  }

  Work start() {
    if (!is_on_gpu()) return group_.start(operation);
    const auto turn = group_.courier().take_turn();
    Work work = group_.start(operation);
    group_.courier().add(std::move(errand_));
    return work;
  }

  Work start_on_gpus(std::vector<GpuTransfer> transfers) {
    use_gpus(std::move(transfers));
    return start();
  }

  const Circle circle;
  const detail::OperationPointer operation = std::make_shared<detail::Operation>();

 private:
  GroupState& group_;
  std::optional<bool> is_on_gpu_;
  detail::GpuErrand errand_;
  std::shared_ptr<std::vector<std::shared_ptr<const void>>> owners_ =
      std::make_shared<std::vector<std::shared_ptr<const void>>>();
};

std::string describe_counts(std::span<const ArrayView> arrays) {
  std::vector<std::size_t> counts;
  std::uint64_t digest = 0;
  for (const ArrayView& array : arrays)
    digest = detail::random_bits(digest, counts.emplace_back(array.count()));
  if (counts.empty() || std::ranges::count(counts, counts.front()) == std::ssize(counts))
    return fmt::format("count={}", counts.empty() ? 0 : counts.front());
  return counts.size() <= 16 ? fmt::format("counts=[{}]", fmt::join(counts, ", "))
                             : fmt::format("counts with the hash {:x}", digest);
}

bool overlap(Bytes first, Bytes second) {
  const auto address = [](Bytes bytes) { return reinterpret_cast<std::uintptr_t>(bytes.data()); };
  return std::max(address(first), address(second)) <
         std::min(address(first) + first.size(), address(second) + second.size());
}

// A list made by repeating one array would be filled by all ranks at once.
void check_apart(BytesByRank outputs, const BytesByRank& inputs) {
  std::erase_if(outputs, [](Bytes bytes) { return bytes.empty(); });
  std::ranges::sort(outputs, std::less{}, [](Bytes bytes) { return bytes.data(); });
  if (std::ranges::adjacent_find(outputs, overlap) != outputs.end())
    detail::fail("the output arrays overlap each other");
  for (const Bytes input : inputs) {
    const auto next = std::ranges::upper_bound(outputs, input.data(), std::less{},
                                               [](Bytes bytes) { return bytes.data() + bytes.size(); });
    if (next != outputs.end() && overlap(*next, input)) detail::fail("the output overlaps the input");
  }
}

void check_own(Bytes target, Bytes source, DataType dtype) {
  if (target.size() != source.size()) {
    detail::fail("this rank's own part has {} values in the input and {} in the output",
                 source.size() / bytes_per_value(dtype), target.size() / bytes_per_value(dtype));
  }
}

void copy_own(Bytes target, Bytes source) {
  if (!target.empty()) std::memmove(target.data(), source.data(), target.size());
}

GpuTransfer reduction(GpuTransfer::Kind kind, Bytes from, Bytes to, int root, DataType dtype, ReduceOp op) {
  GpuTransfer transfer = detail::reduction_of(from.size(), dtype, op);
  transfer.kind = kind;
  transfer.from = from.data();
  transfer.to = to.data();
  transfer.peer = root;
  return transfer;
}

template <class Transfer>
std::vector<GpuTransfer> for_each_rank(int ranks, const Transfer& transfer) {
  std::vector<GpuTransfer> transfers;
  transfers.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) transfers.push_back(transfer(rank));
  return transfers;
}

std::vector<ArrayView> split(const ArrayView& array, std::string_view role, int ranks,
                             std::span<const std::int64_t> sizes) {
  const std::int64_t rows = array.shape.empty() ? 1 : array.shape.front();
  if (sizes.empty() && rows % ranks != 0)
    detail::fail("{} has {} rows, which {} ranks cannot share equally", role, rows, ranks);
  const bool fit = std::ssize(sizes) == ranks &&
                   std::ranges::all_of(sizes, [&](std::int64_t size) { return size >= 0 && size <= rows; }) &&
                   std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0}) == rows;
  if (!sizes.empty() && !fit)
    detail::fail("the split sizes of {} must be {} numbers that add up to its {} rows, not [{}]", role, ranks,
                 rows, fmt::format("{}", fmt::join(sizes, ", ")));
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
    detail::fail("{} must hold {} values for each of {} ranks, and holds {}", role, part.count(), ranks,
                 whole.count());
  whole.shape = {static_cast<std::int64_t>(whole.count())};
  return split(whole, role, ranks, {});
}

}  // namespace

Work ProcessGroup::barrier() const {
  Collective collective(*state_, DataType::uint8, "barrier", "");
  collective.operation->round = collective.circle.share(BytesByRank(size()));
  return collective.start();
}

Work ProcessGroup::broadcast(const ArrayView& array, int source) const {
  return state_->checked([&] {
    state_->checked_global(source, "the source");
    Collective collective(
        *state_, array.dtype, "broadcast",
        fmt::format(", group_src={}, dtype={}, count={}", source, name_of(array.dtype), array.count()));
    const Bytes whole = collective.use(array, "the array", rank() != source);
    if (collective.is_on_gpu())
      return collective.start_on_gpus(
          {{GpuTransfer::Kind::broadcast, whole.data(), whole.data(), whole.size(), source}});
    // In two rounds the source sends the array twice, however many ranks there are.
    const bool in_slices = size() > 3 && whole.size() * (size() - 1) > kOneRoundBytes;
    const BytesByRank parts = in_slices ? collective.circle.slices(whole) : BytesByRank(size(), whole);
    BytesByRank received(size());
    received[source] = parts[rank()];
    collective.operation->round =
        collective.circle.round(rank() == source ? parts : BytesByRank(size()), received);
    if (in_slices) {
      collective.operation->steps.emplace_back(
          [circle = collective.circle, parts, root = global_rank(source), is_root = rank() == source] {
            Round round = circle.share(parts);
            std::erase_if(round, [&](const detail::Message& message) {
              return message.is_send ? message.peer == root : is_root;
            });
            return round;
          });
    }
    return collective.start();
  });
}

Work ProcessGroup::all_reduce(const ArrayView& array, ReduceOp op) const {
  return state_->checked([&] {
    Collective collective(
        *state_, array.dtype, "all_reduce",
        fmt::format(", op={}, dtype={}, count={}", name_of(op), name_of(array.dtype), array.count()));
    const Bytes whole = collective.use(array, "the array", true);
    if (collective.is_on_gpu())
      return collective.start_on_gpus(
          {reduction(GpuTransfer::Kind::all_reduce, whole, whole, 0, array.dtype, op)});
    if (whole.size() * (size() - 1) <= kOneRoundBytes) {
      collective.reduce_parts(BytesByRank(size(), whole), whole, op);
    } else {
      const BytesByRank slices = collective.circle.slices(whole);
      collective.reduce_parts(slices, slices[rank()], op);
      collective.then_share(slices);
    }
    return collective.start();
  });
}

Work ProcessGroup::all_gather(std::span<const ArrayView> outputs, const ArrayView& input) const {
  return state_->checked([&] {
    Collective collective(*state_, input.dtype, "all_gather",
                          fmt::format(", dtype={}, {}", name_of(input.dtype), describe_counts(outputs)));
    const BytesByRank parts = collective.use(outputs, "the output", true);
    check_apart(parts, {});
    const Bytes own = collective.use(input, "the input", false);
    check_own(parts[rank()], own, input.dtype);
    if (collective.is_on_gpu()) {
      if (own.data() != parts[rank()].data()) check_apart(parts, {own});
      return collective.start_on_gpus(for_each_rank(size(), [&](int root) {
        const Bytes part = parts[root];
        return GpuTransfer{GpuTransfer::Kind::broadcast, (root == rank() ? own : part).data(), part.data(),
                           part.size(), root};
      }));
    }
    copy_own(parts[rank()], own);
    collective.operation->round = collective.circle.share(parts);
    return collective.start();
  });
}

Work ProcessGroup::reduce_scatter(const ArrayView& output, std::span<const ArrayView> inputs,
                                  ReduceOp op) const {
  return state_->checked([&] {
    Collective collective(
        *state_, output.dtype, "reduce_scatter",
        fmt::format(", op={}, dtype={}, {}", name_of(op), name_of(output.dtype), describe_counts(inputs)));
    const BytesByRank parts = collective.use(inputs, "the input", false);
    const Bytes result = collective.use(output, "the output", true);
    check_own(result, parts[rank()], output.dtype);
    if (result.data() != parts[rank()].data()) check_apart({result}, {parts[rank()]});
    if (collective.is_on_gpu()) {
      if (result.data() != parts[rank()].data()) check_apart({result}, parts);
      return collective.start_on_gpus(for_each_rank(size(), [&](int root) {
        return reduction(GpuTransfer::Kind::reduce, parts[root], root == rank() ? result : parts[root], root,
                         output.dtype, op);
      }));
    }
    collective.reduce_parts(parts, result, op);
    return collective.start();
  });
}

Work ProcessGroup::all_to_all(std::span<const ArrayView> outputs, std::span<const ArrayView> inputs) const {
  return state_->checked([&] {
    const DataType dtype = inputs.empty() ? DataType{} : inputs.front().dtype;
    Collective collective(*state_, dtype, "all_to_all", fmt::format(", dtype={}", name_of(dtype)));
    const BytesByRank sends = collective.use(inputs, "the input", false);
    const BytesByRank receives = collective.use(outputs, "the output", true);
    check_apart(receives, sends);
    check_own(receives[rank()], sends[rank()], dtype);
    if (collective.is_on_gpu()) {
      collective.use_gpus(for_each_rank(2 * size(), [&](int index) {
        const Bytes part = (index % 2 == 0 ? sends : receives)[index / 2];
        return GpuTransfer{index % 2 == 0 ? GpuTransfer::Kind::send : GpuTransfer::Kind::receive, part.data(),
                           part.data(), part.size(), index / 2};
      }));
    } else {
      copy_own(receives[rank()], sends[rank()]);
      collective.operation->round = collective.circle.round(sends, receives);
    }

    // Only two ranks know each size. Each adds a hash of what it sends and takes off one of what it expects,
    // so the total over the ranks tells all of them whether every pair agrees.
    detail::Operation& operation = *collective.operation;
    for (int peer = 0; peer < size(); ++peer)
      operation.note += detail::random_bits(sends[peer].size(), rank(), peer) -
                        detail::random_bits(receives[peer].size(), peer, rank());
    const auto notes = std::make_shared<std::vector<std::uint64_t>>(size());
    (*notes)[rank()] = operation.note;
    for (detail::Message& message : operation.round) message.note = &(*notes)[group_rank(message.peer)];
    operation.steps.emplace_back(
        [notes, signature = operation.signature, is_on_gpu = collective.is_on_gpu()] {
          if (std::accumulate(notes->begin(), notes->end(), std::uint64_t{0}) != 0)
            detail::fail("in {}, some rank sent another size than its peer expects{}", signature,
                         is_on_gpu ? "" : "; that peer's error has both");
          return Round();
        });
    return collective.start();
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
