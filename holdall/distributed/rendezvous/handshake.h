// Internal: how rank 0 and a rank that comes to it show each other that they belong to one job.
// Rank 0 sends a random challenge, the rank answers with a greeting, and rank 0 gives its verdict. Each side
// signs its message and the other's challenge with the token, which itself never travels.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace holdall::detail {

struct Greeting {
  std::string version;
  int rank = 0;
  int size = 0;
  /// One word, or empty.
  std::string job;
  /// For rank 0 to sign.
  std::string challenge;
};

std::string new_challenge();

std::string to_text(const Greeting& greeting);
/// Unset if the text is no greeting.
std::optional<Greeting> parse_greeting(std::string_view text);

/// The text after its HMAC-SHA256. The token may be empty.
std::string signed_text(std::string_view text, std::string_view challenge, std::string_view token);
/// The text of such a message, without a look at its signature.
std::string_view text_of_signed(std::string_view message);
bool has_valid_signature(std::string_view message, std::string_view challenge, std::string_view token);

}  // namespace holdall::detail
