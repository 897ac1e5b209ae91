// Internal: collectives for Holdall's own use, in which a rank need not know the others' sizes.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "holdall/base/memory.h"
#include "holdall/distributed/process_group.h"

namespace holdall::detail {

/// An all-to-all or an all-gather of bytes. It keeps its memory from one use to the next.
class Exchange {
 public:
  using ConstParts = std::span<const std::span<const std::byte>>;

  /// Sends `parts[r]` to rank r. All ranks must give the same `signature`. `owner` keeps this object and the
  /// parts alive. If `targets` has an item for each rank, the parts must fit those and go there.
  void start_all_to_all(const distributed::ProcessGroup& group, std::string signature, ConstParts parts,
                        std::shared_ptr<const void> owner, std::uint64_t note = 0,
                        std::span<const std::span<std::byte>> targets = {});
  /// Sends one part to all ranks.
  void start_all_gather(const distributed::ProcessGroup& group, std::string signature,
                        std::span<const std::byte> part, std::shared_ptr<const void> owner);
  void wait() const { work_.wait(); }

  /// After `wait`, what a rank sent. In an all-to-all, this rank's own part is not copied.
  std::span<const std::byte> from(int rank) const { return received_[rank]; }
  template <class T>
  std::span<const T> values_from(int rank) const {
    return {reinterpret_cast<const T*>(from(rank).data()), from(rank).size() / sizeof(T)};
  }
  /// After an all-to-all, the sum of the ranks' notes.
  std::uint64_t sum_of_notes() const { return sum_of_notes_; }

 private:
  std::vector<std::span<std::byte>> make_room(std::span<const std::uint64_t> sizes);

  distributed::Work work_;
  Scratch<std::byte> memory_;
  std::vector<std::span<const std::byte>> received_;
  std::uint64_t sum_of_notes_ = 0;
};

/// A collective: the same ranks, with their own order of collectives. `limit` takes the place of the group's.
distributed::ProcessGroup duplicate(const distributed::ProcessGroup& group, std::string_view purpose,
                                    std::optional<std::chrono::nanoseconds> limit = {});

/// A barrier that throws ValueError on all ranks unless they give the same text.
void agree(const distributed::ProcessGroup& group, std::string text);

/// Sends `parts[r]` to rank r, and returns what each rank sent to this one. `what` is for messages.
template <class Part, class T = Part::value_type>
std::vector<std::vector<T>> all_to_all(const distributed::ProcessGroup& group, std::string what,
                                       const std::vector<Part>& parts) {
  std::vector<std::span<const std::byte>> bytes;
  bytes.reserve(parts.size());
  for (const Part& part : parts) bytes.push_back(std::as_bytes(std::span(part)));
  Exchange exchange;
  exchange.start_all_to_all(group, std::move(what), bytes, nullptr);
  exchange.wait();
  std::vector<std::vector<T>> result;
  for (int rank = 0; rank < group.size(); ++rank) {
    const auto values = exchange.values_from<T>(rank);
    result.emplace_back(values.begin(), values.end());
  }
  return result;
}

/// All ranks' values, in rank order.
template <class T>
std::vector<T> all_gather(const distributed::ProcessGroup& group, std::string what, std::vector<T> own) {
  if (group.size() == 1) return own;
  Exchange exchange;
  exchange.start_all_gather(group, std::move(what), std::as_bytes(std::span(own)), nullptr);
  exchange.wait();
  own.clear();
  for (int rank = 0; rank < group.size(); ++rank) {
    const auto values = exchange.values_from<T>(rank);
    own.insert(own.end(), values.begin(), values.end());
  }
  return own;
}

/// Each rank's text.
std::vector<std::string> all_gather_texts(const distributed::ProcessGroup& group, std::string what,
                                          std::string_view own);

/// Runs `body`, which does not communicate. If it throws on any rank, all throw, and the group stays usable.
void on_all_or_none(const distributed::ProcessGroup& group, std::string what,
                    const std::function<void()>& body);

/// The value of `op` over the ranks' numbers.
template <class T>
T all_reduce(const distributed::ProcessGroup& group, T own,
             distributed::ReduceOp op = distributed::ReduceOp::sum) {
  if (group.size() > 1) group.all_reduce(std::span(&own, 1), op).wait();
  return own;
}

/// Runs `body`, which the ranks do together. If it throws on one, the others fail with the reason.
template <class Body>
auto or_abort(const distributed::ProcessGroup& group, const Body& body) {
  try {
    return body();
  } catch (const std::exception& error) {
    if (group.size() > 1) group.abort(error.what());
    throw;
  }
}

}  // namespace holdall::detail
