// Internal: text and numbers for the page.
#pragma once

#include <string>
#include <string_view>

namespace holdall::detail {

/// A user's text, safe in an element and in a quoted attribute.
std::string html_text(std::string_view text);

/// Such as "0.7512", "1234.5" and "undefined".
std::string format_metric(double value);
/// Such as "12%", "0.4%" and "<0.1%".
std::string format_share(double share);
/// Such as "340 µs" and "2.1 s".
std::string format_seconds(double seconds);
/// Such as "950", "12.5k" and "1.2M".
std::string format_short(double number);

/// A titled box. `note` and `body` are markup.
std::string card(std::string_view title, std::string_view note, std::string_view body, bool is_wide = false);
/// These two take markup. The first is a title across the page, and the second one large figure.
std::string heading(std::string_view title);
std::string figure(std::string_view name, std::string_view value);

}  // namespace holdall::detail
