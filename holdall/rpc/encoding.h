// Internal: messages as bytes. docs/rpc.md has the format.
#pragma once

#include <cstdint>
#include <functional>

#include "holdall/rpc/agent.h"
#include "holdall/rpc/value.h"

namespace holdall::detail {

inline constexpr std::uint8_t kRpcProtocol = 1;

/// The comments give the fields of each.
enum class MessageKind : std::uint8_t {
  call,     ///< function
  create,   ///< function, value id, fork id
  fetch,    ///< value id
  result,   ///< none; the result is the one argument
  failure,  ///< as in faults.h
  fork,     ///< value id, fork id, holder
  release,  ///< value id, fork id
  ping,     ///< whether the sender has had a call of its own, or for it, since its last one
  wave,     ///< whether the sender was quiet since its last one
  bye       ///< the reason, empty after a graceful shutdown
};

struct Envelope {
  MessageKind kind = MessageKind::ping;
  /// Pairs an answer with its call.
  std::uint64_t id = 0;
  /// 0 for none.
  std::uint64_t timeout_microseconds = 0;
  rpc::List fields;
  rpc::List args;
  rpc::Dict kwargs;
};

/// An RRef on the wire.
struct ForkName {
  std::uint64_t owner = 0;
  std::uint64_t value = 0;
  std::uint64_t fork = 0;
};

class MessageBudget {
 public:
  explicit MessageBudget(const rpc::Limits& limits) : limits_(limits) {}

  /// Counts the items of one container, where a call's own arguments have the depth 0. Throws past a limit.
  void spend(std::uint64_t items, int depth);

 private:
  rpc::Limits limits_;
  std::uint64_t spent_ = 0;
};

rpc::Message allocate_message(std::size_t bytes);

/// The size of the message. Throws ValueError if it passes a limit or holds what cannot be sent.
/// It calls `check` for each RRef.
std::size_t measure(const Envelope& envelope, const rpc::Limits& limits,
                    const std::function<void(const rpc::RRef&)>& check);
rpc::Message encode(const Envelope& envelope, std::size_t bytes,
                    const std::function<ForkName(const rpc::RRef&)>& fork);

/// Its arrays keep the message alive. Throws ValueError if it is malformed or passes a limit.
Envelope decode(rpc::Message message, const rpc::Limits& limits,
                const std::function<rpc::RRef(const ForkName&)>& adopt);

}  // namespace holdall::detail
