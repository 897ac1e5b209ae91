#include "holdall/rpc/encoding.h"

#include <bit>
#include <cstring>

#include "holdall/base/fail.h"
#include "holdall/base/memory.h"
#include "holdall/base/round_up.h"
#include "holdall/base/text.h"
#include "holdall/base/unicode.h"

namespace holdall::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t kMostAxes = 64;
// From here on a message gets huge pages, which come zeroed at no extra cost.
constexpr std::size_t kLargeMessage = std::size_t{2} << 20;

/// The alternatives of a Value, in their order.
enum class Tag : std::uint8_t {
  none,
  boolean,
  integer,
  large,
  real,
  complex,
  text,
  bytes,
  list,
  tuple,
  dict,
  array,
  rref,
  object,
  sparse
};

// 0 for an unknown layout.
std::size_t sparse_parts(std::string_view layout) {
  if (layout == "coo") return 2;
  return layout == "csr" || layout == "csc" || layout == "bsr" || layout == "bsc" ? 3 : 0;
}

// With no target it only measures and checks.
class MessageWriter {
 public:
  MessageWriter(std::byte* target, const rpc::Limits& limits, std::function<ForkName(const rpc::RRef&)> fork)
      : target_(target), budget_(limits), fork_(std::move(fork)) {}

  std::size_t write(const Envelope& envelope) {
    put(kRpcProtocol);
    put(envelope.kind);
    put(envelope.id);
    put(envelope.timeout_microseconds);
    put_items(envelope.fields, 0);
    put_items(envelope.args, 0);
    put_entries(envelope.kwargs, 0);
    return size_;
  }

 private:
  void put_bytes(const void* source, std::size_t count) {
    if (target_ != nullptr && count != 0) std::memcpy(target_ + size_, source, count);
    size_ += count;
  }
  template <class T>
  void put(const T& plain) {
    put_bytes(&plain, sizeof plain);
  }
  void put_text(const std::string& text) {
    put<std::uint64_t>(text.size());
    put_bytes(text.data(), text.size());
  }

  void put_items(const rpc::List& items, int depth) {
    budget_.spend(items.size(), depth);
    put<std::uint32_t>(items.size());
    for (const rpc::Value& item : items) put_value(item, depth);
  }

  void put_entries(const rpc::Dict& entries, int depth) {
    budget_.spend(2 * entries.size(), depth);
    put<std::uint32_t>(entries.size());
    for (const auto& [key, value] : entries) {
      put_value(key, depth);
      put_value(value, depth);
    }
  }

  void put_shape(const std::vector<std::int64_t>& shape) {
    if (shape.size() > kMostAxes) fail("an array has more than {} axes", kMostAxes);
    put<std::uint8_t>(shape.size());
    for (const std::int64_t length : shape) {
      if (length < 0) fail("an array has an axis of length {}", length);
      put(length);
    }
  }

  void put_sparse(const rpc::SparseTensor& tensor) {
    if (sparse_parts(tensor.layout) == 0 || tensor.parts.size() != sparse_parts(tensor.layout))
      fail("there is no sparse tensor with the layout {} and {} arrays", quote(tensor.layout),
           tensor.parts.size());
    put_text(tensor.layout);
    put<std::uint8_t>(tensor.is_coalesced ? 1 : 0);
    put_shape(tensor.shape);
    for (const rpc::Array& part : tensor.parts) put_array(part);
  }

  void put_array(const rpc::Array& array) {
    put(array.dtype);
    put<std::uint8_t>(array.is_tensor ? 1 : 0);
    put_shape(array.shape);
    constexpr std::array<std::byte, kCacheLine> kPadding{};
    put_bytes(kPadding.data(), round_up(size_, kCacheLine) - size_);
    put_bytes(array.data, array.bytes().size());
  }

  void put_value(const rpc::Value& value, int depth) {
    const auto tag = static_cast<Tag>(value.variant().index());
    put(tag);
    switch (tag) {
      case Tag::none: return;
      case Tag::boolean: return put<std::uint8_t>(value.as<bool>() ? 1 : 0);
      case Tag::integer: return put(value.as<std::int64_t>());
      case Tag::large: return put(value.as<std::uint64_t>());
      case Tag::real: return put(value.as<double>());
      case Tag::complex: return put(value.as<std::complex<double>>());
      case Tag::text:
        if (target_ == nullptr && !is_utf8(value.as<std::string>()))
          fail("the string {} is not UTF-8; send it as bytes", quote(value.as<std::string>()));
        return put_text(value.as<std::string>());
      case Tag::bytes: return put_text(value.as<rpc::Bytes>().data);
      case Tag::list:
      case Tag::tuple: return put_items(value.as<rpc::List>(), depth + 1);
      case Tag::dict: return put_entries(value.as<rpc::Dict>(), depth + 1);
      case Tag::array: return put_array(value.as<rpc::Array>());
      case Tag::rref: return put(fork_(value.as<rpc::RRef>()));
      case Tag::sparse: return put_sparse(value.as<rpc::SparseTensor>());
      case Tag::object: fail("an object cannot be sent; send an RRef to it");
    }
  }

  std::byte* target_;
  std::size_t size_ = 0;
  MessageBudget budget_;
  std::function<ForkName(const rpc::RRef&)> fork_;
};

class MessageReader {
 public:
  MessageReader(const rpc::Message& message, const rpc::Limits& limits,
                const std::function<rpc::RRef(const ForkName&)>& adopt)
      : message_(message), budget_(limits), adopt_(adopt) {}

  Envelope read() {
    expect(get<std::uint8_t>() == kRpcProtocol);
    Envelope envelope{get<MessageKind>(), get<std::uint64_t>(), get<std::uint64_t>(),
                      get_items(0),       get_items(0),         get_entries(0)};
    expect(envelope.kind <= MessageKind::bye && left() == 0);
    return envelope;
  }

 private:
  static void expect(bool holds) {
    if (!holds) fail("the message is malformed");
  }
  std::size_t left() const { return message_.bytes.size() - position_; }
  std::byte* take(std::uint64_t count) {
    expect(count <= left());
    return message_.bytes.data() + std::exchange(position_, position_ + count);
  }
  template <class T>
  T get() {
    T plain;
    std::memcpy(&plain, take(sizeof plain), sizeof plain);
    return plain;
  }
  std::string get_text() {
    const auto length = get<std::uint64_t>();
    return {reinterpret_cast<const char*>(take(length)), length};
  }

  std::size_t get_count(std::size_t values_each, int depth) {
    const std::size_t count = get<std::uint32_t>();
    expect(count * values_each <= left());
    budget_.spend(count * values_each, depth);
    return count;
  }

  rpc::List get_items(int depth) {
    rpc::List items(get_count(1, depth));
    for (rpc::Value& item : items) item = get_value(depth);
    return items;
  }

  rpc::Dict get_entries(int depth) {
    rpc::Dict entries(get_count(2, depth));
    for (rpc::Entry& entry : entries) entry = {get_value(depth), get_value(depth)};
    return entries;
  }

  std::vector<std::int64_t> get_shape() {
    std::vector<std::int64_t> shape(get<std::uint8_t>());
    expect(shape.size() <= kMostAxes);
    for (std::int64_t& length : shape) {
      length = get<std::int64_t>();
      expect(length >= 0);
    }
    return shape;
  }

  rpc::SparseTensor get_sparse() {
    rpc::SparseTensor tensor{.layout = get_text()};
    tensor.is_coalesced = get<std::uint8_t>() != 0;
    tensor.shape = get_shape();
    tensor.parts.resize(sparse_parts(tensor.layout));
    expect(!tensor.parts.empty());
    for (rpc::Array& part : tensor.parts) part = get_array();
    return tensor;
  }

  rpc::Array get_array() {
    rpc::Array array;
    array.dtype = get<distributed::DataType>();
    array.is_tensor = get<std::uint8_t>() != 0;
    array.shape = get_shape();
    expect(array.dtype <= distributed::DataType::complex128);
    auto extent = static_cast<std::int64_t>(distributed::bytes_per_value(array.dtype));
    for (const std::int64_t length : array.shape)
      expect(!__builtin_mul_overflow(extent, std::max<std::int64_t>(length, 1), &extent));
    take(round_up(position_, kCacheLine) - position_);
    array.data = take(array.count() * distributed::bytes_per_value(array.dtype));
    array.owner = message_.owner;
    return array;
  }

  rpc::Value get_value(int depth) {
    switch (get<Tag>()) {
      case Tag::none: return {};
      case Tag::boolean: return get<std::uint8_t>() != 0;
      case Tag::integer: return get<std::int64_t>();
      case Tag::large: return get<std::uint64_t>();
      case Tag::real: return get<double>();
      case Tag::complex: return get<std::complex<double>>();
      case Tag::text: return get_text();
      case Tag::bytes: return rpc::Bytes{get_text()};
      case Tag::list: return get_items(depth + 1);
      case Tag::tuple: return rpc::Tuple{get_items(depth + 1)};
      case Tag::dict: return get_entries(depth + 1);
      case Tag::array: return get_array();
      case Tag::rref: return adopt_(get<ForkName>());
      case Tag::sparse: return get_sparse();
      default: fail("the message holds a value of an unknown kind");
    }
  }

  const rpc::Message& message_;
  std::size_t position_ = 0;
  MessageBudget budget_;
  const std::function<rpc::RRef(const ForkName&)>& adopt_;
};

void check_message_size(std::size_t bytes, const rpc::Limits& limits) {
  if (bytes > static_cast<std::size_t>(limits.message_bytes))
    fail("the message has {} bytes, and the limit max_message_bytes is {}", format_count(bytes),
         format_count(limits.message_bytes));
}

}  // namespace

void MessageBudget::spend(std::uint64_t items, int depth) {
  if (depth > limits_.nesting)
    fail("lists, tuples and dicts are nested more than {} deep, which is the limit max_nesting",
         limits_.nesting);
  if (items > limits_.items - spent_)
    fail("the message has more than {} values, which is the limit max_items; send an array",
         format_count(limits_.items));
  spent_ += items;
}

rpc::Message allocate_message(std::size_t bytes) {
  if (bytes >= kLargeMessage) {
    const auto memory = std::make_shared<Memory>(bytes);
    return {{memory->data(), bytes}, memory};
  }
  const auto block = std::make_shared_for_overwrite<std::byte[]>(bytes + kCacheLine);
  const auto address = reinterpret_cast<std::uintptr_t>(block.get());
  return {{block.get() + (round_up(address, kCacheLine) - address), bytes}, block};
}

std::size_t measure(const Envelope& envelope, const rpc::Limits& limits,
                    const std::function<void(const rpc::RRef&)>& check) {
  const auto stand_in = [&](const rpc::RRef& reference) {
    check(reference);
    return ForkName();
  };
  const std::size_t bytes = MessageWriter(nullptr, limits, stand_in).write(envelope);
  check_message_size(bytes, limits);
  return bytes;
}

rpc::Message encode(const Envelope& envelope, std::size_t bytes,
                    const std::function<ForkName(const rpc::RRef&)>& fork) {
  constexpr rpc::Limits kChecked{.nesting = INT32_MAX, .items = INT64_MAX};
  rpc::Message message = allocate_message(bytes);
  MessageWriter(message.bytes.data(), kChecked, fork).write(envelope);
  return message;
}

Envelope decode(rpc::Message message, const rpc::Limits& limits,
                const std::function<rpc::RRef(const ForkName&)>& adopt) {
  check_message_size(message.bytes.size(), limits);
  if (reinterpret_cast<std::uintptr_t>(message.bytes.data()) % kCacheLine != 0) {
    rpc::Message aligned = allocate_message(message.bytes.size());
    std::ranges::copy(message.bytes, aligned.bytes.begin());
    message = std::move(aligned);
  }
  return MessageReader(message, limits, adopt).read();
}

}  // namespace holdall::detail
