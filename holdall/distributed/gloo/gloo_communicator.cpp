// Gloo's collectives.
#include <gloo/allgatherv.h>
#include <gloo/allreduce.h>
#include <gloo/alltoallv.h>
#include <gloo/broadcast.h>
#include <gloo/common/error.h>
#include <gloo/gather.h>
#include <gloo/reduce.h>
#include <gloo/scatter.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <numeric>
#include <stdexcept>

#include "holdall/distributed/gloo/gloo_connections.h"

namespace holdall::detail {
namespace {

// Up to this size, a reduction costs more in messages than in bytes.
constexpr std::size_t kMostBytesInATree = std::size_t{32} << 10;

// A ring takes a round for each rank, which pays only where each has more than this to reduce.
constexpr std::size_t kLeastBytesForARing = std::size_t{512} << 10;

struct GlooGroup {
  std::shared_ptr<GlooConnections> connections;
  std::vector<int> members;
  std::uint64_t context = 0;
};

// What Gloo's algorithms send from and receive into. It takes ranks within the group.
class GroupBuffer final : public gloo::transport::UnboundBuffer {
 public:
  GroupBuffer(const GlooGroup& group, void* data, std::size_t bytes)
      : UnboundBuffer(data, bytes),
        group_(group),
        buffer_(group.connections->context->createUnboundBuffer(data, bytes)) {}

  void send(int peer, std::uint64_t slot, std::size_t offset, std::size_t bytes) override {
    post(sends_, offset, bytes,
         [&] { buffer_->send(group_.members[peer], slot + group_.context, offset, bytes); });
  }
  void recv(int peer, std::uint64_t slot, std::size_t offset, std::size_t bytes) override {
    post(receives_, offset, bytes,
         [&] { buffer_->recv(group_.members[peer], slot + group_.context, offset, bytes); });
  }
  void recv(std::vector<int>, std::uint64_t, std::size_t, std::size_t) override {
    throw std::logic_error("no collective receives from any rank");
  }
  bool waitSend(int*, std::chrono::milliseconds) override { return wait(sends_, true); }
  bool waitRecv(int*, std::chrono::milliseconds) override { return wait(receives_, false); }
  void abortWaitSend() override { buffer_->abortWaitSend(); }
  void abortWaitRecv() override { buffer_->abortWaitRecv(); }

 private:
  /// For each transfer that is not yet waited for, whether it is empty.
  using Posted = std::deque<bool>;

  // Both ends know when a message is empty, so it need not travel.
  template <class Start>
  void post(Posted& posted, std::size_t offset, std::size_t bytes, const Start& start) {
    try {
      if (!posted.emplace_back((bytes == kUnspecifiedByteCount ? size - offset : bytes) == 0)) start();
    } catch (const gloo::IoException&) {
      await_interruption();
    }
  }

  // Gloo's own time limit would close the connections before the ranks could say what they wait for.
  bool wait(Posted& posted, bool is_send) {
    const bool is_empty = posted.at(0);
    posted.pop_front();
    if (is_empty) return true;
    GlooConnections& connections = *group_.connections;
    std::unique_lock lock(connections.mutex);
    bool is_complete = false;
    if (!connections.is_interrupted) {
      connections.awaited.insert(buffer_.get());
      lock.unlock();
      try {
        is_complete = await_buffer(*buffer_, is_send, std::chrono::years(10));
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a connection is lost
      }
      lock.lock();
      connections.awaited.erase(buffer_.get());
    }
    lock.unlock();
    if (!is_complete) await_interruption();
    return true;
  }

  // A lost connection does not end a collective. The job's frames notice it and can name the rank, and until
  // the connections close, other ranks may still send to this buffer.
  [[noreturn]] void await_interruption() const {
    GlooConnections& connections = *group_.connections;
    std::unique_lock lock(connections.mutex);
    connections.interrupted.wait(lock, [&] { return connections.is_interrupted; });
    throw std::runtime_error("the connections were closed");
  }

  const GlooGroup& group_;
  std::unique_ptr<UnboundBuffer> buffer_;
  Posted sends_;
  Posted receives_;
};

// The job's connections, as a group sees them.
class GroupConnections final : public gloo::transport::Context {
 public:
  GroupConnections(GlooGroup group, int own_rank)
      : Context(own_rank, static_cast<int>(group.members.size())), group_(std::move(group)) {}

  std::unique_ptr<gloo::transport::Pair>& getPair(int peer) override {
    return group_.connections->context->getPair(group_.members[peer]);
  }
  std::unique_ptr<gloo::transport::Pair>& createPair(int peer) override { return getPair(peer); }
  std::unique_ptr<gloo::transport::UnboundBuffer> createUnboundBuffer(void* data,
                                                                      std::size_t bytes) override {
    return std::make_unique<GroupBuffer>(group_, data, bytes);
  }

 private:
  GlooGroup group_;
};

struct GroupContext final : gloo::Context {
  explicit GroupContext(const std::shared_ptr<GroupConnections>& connections)
      : Context(connections->rank, connections->size) {
    transportContext_ = connections;
  }
};

// Gloo's setters take the size of a value from a type.
struct AllReduceOptions : gloo::AllreduceOptions {
  using AllreduceOptions::AllreduceOptions;
  void set_values(ByteSpan values, std::size_t width) {
    setOutput(values.data(), values.size());
    impl_.elementSize = width;
    impl_.elements = values.size() / width;
  }
};

struct ReduceOptions : gloo::ReduceOptions {
  using gloo::ReduceOptions::ReduceOptions;
  void set_values(ByteSpan values, std::size_t width) {
    setOutput(values.data(), values.size());
    elementSize = width;
    elements = values.size() / width;
  }
};

auto reduce_function(const Reduction& reduction, std::size_t width) {
  return [=](void* result, const void* first, const void* second, std::size_t count) {
    reduction.combine(reduction.op, reduction.dtype, result, first, second, count * width);
  };
}

class GlooCommunicator final : public Communicator {
 public:
  explicit GlooCommunicator(std::shared_ptr<gloo::Context> context) : context_(std::move(context)) {}

  void broadcast(ByteSpan values, int root) override {
    gloo::BroadcastOptions options(context_);
    options.setOutput(values.data(), values.size());
    options.setRoot(root);
    gloo::broadcast(options);
  }

  void all_reduce(ByteSpan values, const Reduction& reduction) override {
    if (values.size() <= kMostBytesInATree)
      return reduce_in_a_tree(values, reduce_function(reduction, values.size()));
    const std::size_t width = bytes_per_value(reduction.dtype);
    AllReduceOptions options(context_);
    options.set_values(values, width);
    options.setAlgorithm(values.size() < kLeastBytesForARing * context_->size
                             ? AllReduceOptions::Algorithm::BCUBE
                             : AllReduceOptions::Algorithm::RING);
    options.setReduceFunction(reduce_function(reduction, width));
    gloo::allreduce(options);
  }

  void reduce(ByteSpan values, int root, const Reduction& reduction) override {
    // Gloo leaves partial results on every rank.
    std::vector<std::byte> copy;
    if (context_->rank != root) values = copy = {values.begin(), values.end()};
    ReduceOptions options(context_);
    options.set_values(values, bytes_per_value(reduction.dtype));
    options.setRoot(root);
    options.setReduceFunction(reduce_function(reduction, bytes_per_value(reduction.dtype)));
    gloo::reduce(options);
  }

  void all_gather(ByteSpan parts, PartSizes sizes) override {
    // Gloo gathers in a ring. Among zeros, a few bytes can take the tree instead.
    if (parts.size() <= kMostBytesInATree && context_->size > 2) {
      const std::size_t start = std::reduce(sizes.begin(), sizes.begin() + context_->rank);
      std::ranges::fill(parts.first(start), std::byte{});
      std::ranges::fill(parts.subspan(start + sizes[context_->rank]), std::byte{});
      return reduce_in_a_tree(parts, [bytes = parts.size()](void* result, const void* first,
                                                            const void* second, std::size_t count) {
        const auto* const own = static_cast<const std::byte*>(first);
        std::transform(own, own + count * bytes, static_cast<const std::byte*>(second),
                       static_cast<std::byte*>(result), std::bit_or());
      });
    }
    gloo::AllgathervOptions options(context_);
    options.setOutput(parts.data(), {sizes.begin(), sizes.end()});
    gloo::allgatherv(options);
  }

  void gather(ByteSpan parts, ByteSpan own, int root) override {
    if (own.empty()) return;
    gloo::GatherOptions options(context_);
    options.setInput(own.data(), own.size());
    if (context_->rank == root) options.setOutput(parts.data(), parts.size());
    options.setRoot(root);
    gloo::gather(options);
  }

  void scatter(ByteSpan own, ByteSpan parts, int root) override {
    if (own.empty()) return;
    gloo::ScatterOptions options(context_);
    std::vector<std::byte*> starts;
    for (std::size_t start = 0; start < parts.size(); start += own.size()) starts.push_back(&parts[start]);
    if (context_->rank == root) options.setInputs(starts, own.size());
    options.setOutput(own.data(), own.size());
    options.setRoot(root);
    gloo::scatter(options);
  }

  void reduce_scatter(ByteSpan own, ByteSpan parts, PartSizes sizes, const Reduction& reduction) override {
    reduce_and_take_part(own, parts, sizes, context_->rank, reduction);
  }

  void all_to_all(ByteSpan output, PartSizes output_sizes, ByteSpan input, PartSizes input_sizes) override {
    gloo::AlltoallvOptions options(context_);
    options.setOutput(output.data(), {output_sizes.begin(), output_sizes.end()});
    options.setInput(input.data(), {input_sizes.begin(), input_sizes.end()});
    gloo::alltoallv(options);
  }

 private:
  // Given an array as one value, BCUBE reduces it up a tree and sends it back down. That takes a rank two
  // messages on average, and a time that grows with the logarithm of their number.
  void reduce_in_a_tree(ByteSpan values, const AllReduceOptions::Func& combine) {
    if (values.empty()) return;
    if (context_->size == 2) {
      // Two ranks need one round, and not two, if each gets the other's array.
      std::vector<std::byte> both(2 * values.size());
      gloo::AllgathervOptions swap(context_);
      swap.setInput(values.data(), values.size());
      swap.setOutput(both.data(), {values.size(), values.size()});
      gloo::allgatherv(swap);
      return combine(values.data(), both.data(), both.data() + values.size(), 1);
    }
    AllReduceOptions options(context_);
    options.set_values(values, values.size());
    options.setAlgorithm(AllReduceOptions::Algorithm::BCUBE);
    options.setReduceFunction(combine);
    gloo::allreduce(options);
  }

  std::shared_ptr<gloo::Context> context_;
};

}  // namespace

std::unique_ptr<Communicator> make_gloo_communicator(std::shared_ptr<GlooConnections> connections,
                                                     const std::vector<int>& members, std::uint64_t context) {
  const auto rank =
      static_cast<int>(std::ranges::find(members, connections->context->rank) - members.begin());
  return std::make_unique<GlooCommunicator>(std::make_shared<GroupContext>(
      std::make_shared<GroupConnections>(GlooGroup{std::move(connections), members, context}, rank)));
}

}  // namespace holdall::detail
