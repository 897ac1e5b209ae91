#include "holdall/distributed/rendezvous/handshake.h"

#include <fmt/format.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "holdall/base/fail.h"

namespace holdall::detail {
namespace {

constexpr std::string_view kGreetingWord = "holdall";
constexpr std::size_t kSignatureDigits = 64;

std::string signature_of(std::string_view text, std::string_view challenge, std::string_view token) {
  const std::string message = fmt::format("{} {} {}", challenge.size(), challenge, text);
  const std::string key = fmt::format("holdall rendezvous {}", token);
  std::array<unsigned char, kSignatureDigits / 2> digest{};
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(message.data()), message.size(), digest.data(),
           nullptr) == nullptr)
    fail<Error>("OpenSSL cannot compute HMAC-SHA256");
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace

std::string new_challenge() {
  std::array<unsigned char, 16> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1) fail<Error>("OpenSSL has no random numbers");
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

std::string to_text(const Greeting& greeting) {
  return fmt::format("{} {} {} {} {} {}", kGreetingWord, greeting.version, greeting.rank, greeting.size,
                     greeting.challenge, greeting.job);
}

std::optional<Greeting> parse_greeting(std::string_view text) {
  std::istringstream words{std::string(text)};
  std::string first;
  Greeting greeting;
  if (!(words >> first >> greeting.version >> greeting.rank >> greeting.size >> greeting.challenge) ||
      first != kGreetingWord)
    return {};
  words >> greeting.job;
  return greeting;
}

std::string signed_text(std::string_view text, std::string_view challenge, std::string_view token) {
  return signature_of(text, challenge, token).append(text);
}

std::string_view text_of_signed(std::string_view message) {
  return message.substr(std::min(message.size(), kSignatureDigits));
}

bool has_valid_signature(std::string_view message, std::string_view challenge, std::string_view token) {
  return message.size() >= kSignatureDigits &&
         CRYPTO_memcmp(message.data(), signature_of(text_of_signed(message), challenge, token).data(),
                       kSignatureDigits) == 0;
}

}  // namespace holdall::detail
