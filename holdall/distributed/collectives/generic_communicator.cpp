#include "holdall/distributed/collectives/generic_communicator.h"

#include <utility>

#include "holdall/distributed/collectives/collective.h"
#include "holdall/distributed/messages/progress_engine.h"

namespace holdall::detail {
namespace {

class GenericCommunicator final : public Communicator {
 public:
  GenericCommunicator(std::shared_ptr<ProgressEngine> progress,
                      std::shared_ptr<const std::vector<int>> members, int rank, std::uint64_t context)
      : progress_(std::move(progress)),
        members_(std::move(members)),
        rank_(rank),
        size_(static_cast<int>(members_->size())),
        context_(context) {}

  void broadcast(ByteSpan values, int root) override {
    rank_ == root ? exchange(Parts(size_), Parts(size_, values)) : exchange(only(root, values), Parts(size_));
  }

  void all_reduce(ByteSpan values, const Reduction& reduction) override {
    reduce(values, 0, reduction);
    broadcast(values, 0);
  }

  void reduce(ByteSpan values, int root, const Reduction& reduction) override {
    if (rank_ != root) return exchange(Parts(size_), only(root, values));
    std::vector<std::byte> next(size_ == 1 ? 0 : values.size());
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      exchange(only(peer, next), Parts(size_));
      reduction.combine(reduction.op, reduction.dtype, values.data(), values.data(), next.data(),
                        next.size());
    }
  }

  void all_gather(ByteSpan parts, PartSizes sizes) override {
    Parts outputs = split(parts, sizes);
    const ByteSpan own = std::exchange(outputs[rank_], {});
    exchange(outputs, Parts(size_, own));
  }

  void gather(ByteSpan parts, ByteSpan own, int root) override { exchange(split(parts), only(root, own)); }

  void scatter(ByteSpan own, ByteSpan parts, int root) override { exchange(only(root, own), split(parts)); }

  void reduce_scatter(ByteSpan own, ByteSpan parts, PartSizes sizes, const Reduction& reduction) override {
    reduce_and_take_part(own, parts, sizes, rank_, reduction);
  }

  void all_to_all(ByteSpan output, PartSizes output_sizes, ByteSpan input, PartSizes input_sizes) override {
    exchange(split(output, output_sizes), split(input, input_sizes));
  }

 private:
  Parts only(int rank, ByteSpan part) const {
    Parts parts(size_);
    parts[rank] = part;
    return parts;
  }

  static Parts split(ByteSpan whole, PartSizes sizes) {
    Parts parts;
    for (const std::size_t size : sizes)
      parts.push_back(std::exchange(whole, whole.subspan(size)).first(size));
    return parts;
  }

  Parts split(ByteSpan whole) const { return split(whole, std::vector(size_, whole.size() / size_)); }

  // Both have a part for each rank, and the empty ones do not travel.
  void exchange(const Parts& outputs, const Parts& inputs) const {
    std::copy_n(inputs[rank_].data(), outputs[rank_].size(), outputs[rank_].data());
    std::vector<Message> messages;
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      if (!outputs[peer].empty()) messages.push_back({.peer = (*members_)[peer], .bytes = outputs[peer]});
      if (!inputs[peer].empty())
        messages.push_back({.is_send = true, .peer = (*members_)[peer], .bytes = inputs[peer]});
    }
    if (!messages.empty())
      progress_->finish_transfer(*progress_->start_transfer(context_, std::move(messages)));
  }

  std::shared_ptr<ProgressEngine> progress_;
  std::shared_ptr<const std::vector<int>> members_;
  int rank_;
  int size_;
  std::uint64_t context_;
};

}  // namespace

std::unique_ptr<Communicator> make_generic_communicator(std::shared_ptr<ProgressEngine> progress,
                                                        std::shared_ptr<const std::vector<int>> members,
                                                        int rank, std::uint64_t context) {
  return std::make_unique<GenericCommunicator>(std::move(progress), std::move(members), rank, context);
}

}  // namespace holdall::detail
