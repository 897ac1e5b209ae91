#include "holdall/rpc/encoding.h"

#include <random>

#include "tests/support/support.h"

namespace holdall::test {
namespace {

using detail::Envelope;

rpc::Message pack(const Envelope& envelope, const rpc::Limits& limits = {}) {
  return detail::encode(envelope, detail::measure(envelope, limits, {}), {});
}

Envelope unpack(const rpc::Message& message, const rpc::Limits& limits = {}) {
  return detail::decode(message, limits,
                        [](const detail::ForkName&) -> rpc::RRef { throw ValueError("no worker"); });
}

Envelope every_kind() {
  rpc::Array matrix = rpc::Array::adopt(std::vector<std::int16_t>{1, 2, 3, 4, 5, 6});
  matrix.shape = {2, 3};
  return {.kind = detail::MessageKind::call,
          .id = 7,
          .fields = {"f"},
          .args = {rpc::Value(), true, -3, UINT64_MAX, 0.1, std::complex(1.0, 2.0), "é",
                   rpc::Bytes{{"\0\xff", 2}}, rpc::Tuple{{rpc::List{1, 2}}}, matrix},
          .kwargs = {{"key", rpc::Dict{{1, "one"}}}}};
}

TEST(Encoding, KeepsEveryKindOfValue) {
  const Envelope got = unpack(pack(every_kind()));
  EXPECT_EQ(got.id, 7U);
  EXPECT_TRUE(got.args[0].is_none());
  EXPECT_TRUE(got.args[1].as<bool>());
  EXPECT_EQ(got.args[2].as<int>(), -3);
  EXPECT_EQ(got.args[3].as<std::uint64_t>(), UINT64_MAX);
  EXPECT_EQ(got.args[4].as<double>(), 0.1);
  EXPECT_EQ(got.args[5].as<std::complex<double>>(), std::complex(1.0, 2.0));
  EXPECT_EQ(got.args[6].as<std::string>(), "é");
  EXPECT_EQ(got.args[7].as<rpc::Bytes>().data, std::string("\0\xff", 2));
  EXPECT_EQ(got.args[8].as<rpc::Tuple>().items[0].as<rpc::List>()[1].as<int>(), 2);
  const auto& matrix = got.args[9].as<rpc::Array>();
  EXPECT_THAT(matrix.shape, ElementsAre(2, 3));
  EXPECT_EQ(matrix.values<std::int16_t>()[5], 6);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(matrix.data) % 64, 0U);
  EXPECT_EQ(rpc::Value(got.kwargs).at("key").as<rpc::Dict>()[0].value.as<std::string>(), "one");
}

TEST(Encoding, ValuesRefuseToBeWhatTheyAreNot) {
  EXPECT_EQ(error_of([] { rpc::Value("1").as<int>(); }), "expected an integer, not a string");
  EXPECT_THAT(error_of([] { rpc::Value(300).as<std::uint8_t>(); }), HasSubstr("out of range"));
  EXPECT_THAT(error_of([] { rpc::Value(UINT64_MAX).as<std::int64_t>(); }), HasSubstr("out of range"));
  EXPECT_THAT(error_of([] { rpc::Array::adopt(std::vector<float>(1)).values<int>(); }),
              HasSubstr("int32, not of float32"));
  EXPECT_THAT(error_of([] { pack({.args = {"\xff"}}); }), HasSubstr("not UTF-8"));
}

TEST(Encoding, BothSidesKeepTheLimits) {
  const rpc::Limits limits{.message_bytes = 1000, .nesting = 2, .items = 20};
  const auto nested = [](int depth) {
    rpc::Value value;
    for (int level = 0; level < depth; ++level) value = rpc::Tuple{{value}};
    return value;
  };
  EXPECT_EQ(unpack(pack({.args = {nested(2)}}, limits), limits).args.size(), 1U);
  for (const auto& [value, limit] : {std::pair(nested(3), "max_nesting"),
                                     {rpc::List(20), "max_items"},
                                     {std::string(1000, 'x'), "max_message_bytes"}}) {
    Envelope envelope;
    envelope.args.push_back(value);
    EXPECT_THAT(error_of([&] { pack(envelope, limits); }), HasSubstr(limit));
    EXPECT_THAT(error_of([&] { unpack(pack(envelope), limits); }), HasSubstr(limit));
  }
}

// The sanitizers see any read outside the message.
TEST(Encoding, ADamagedMessageIsRefusedOrStaysInBounds) {
  const rpc::Message whole = pack(every_kind());
  for (std::size_t size = 0; size < whole.bytes.size(); ++size)
    EXPECT_THROW(unpack({whole.bytes.first(size), whole.owner}), ValueError);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat
  int refused = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const rpc::Message message = pack(every_kind());
    for (int change = 0; change <= trial % 3; ++change)
      message.bytes[random() % message.bytes.size()] = static_cast<std::byte>(random());
    try {
      pack(unpack(message));
    } catch (const ValueError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace holdall::test
