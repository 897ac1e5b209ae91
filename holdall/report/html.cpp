#include "holdall/report/html.h"

#include <fmt/core.h>

#include <cmath>

#include "holdall/base/text.h"

namespace holdall::detail {

std::string html_text(std::string_view text) {
  std::string safe;
  for (const char letter : printable(text)) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    safe += is_markup ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return safe;
}

std::string format_metric(double value) {
  if (std::isnan(value)) return "undefined";
  return std::abs(value) < 10 && std::abs(value) >= 0.01 ? fmt::format("{:.4f}", value)
                                                         : fmt::format("{:.5g}", value);
}

std::string format_share(double share) {
  if (share > 0 && share < 0.001) return "&lt;0.1%";
  return fmt::format("{:.{}f}%", 100 * share, share > 0 && share < 0.0995 ? 1 : 0);
}

std::string format_seconds(double seconds) {
  if (seconds < 0.9995e-3) return fmt::format("{:.{}f} µs", seconds * 1e6, seconds < 1e-5 ? 1 : 0);
  if (seconds < 0.9995) return fmt::format("{:.3g} ms", seconds * 1e3);
  if (seconds < 180) return fmt::format("{:.3g} s", seconds);
  return seconds < 10800 ? fmt::format("{:.3g} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

std::string format_short(double number) {
  if (std::abs(number) >= 999.5e6) return fmt::format("{:.3g}", number);
  if (std::abs(number) >= 999.5e3) return fmt::format("{:.3g}M", number / 1e6);
  return std::abs(number) >= 999.5 ? fmt::format("{:.3g}k", number / 1e3) : fmt::format("{:.3g}", number);
}

std::string heading(std::string_view title) { return fmt::format("<h2 class=\"wide\">{}</h2>\n", title); }

std::string figure(std::string_view name, std::string_view value) {
  return fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", name, value);
}

std::string card(std::string_view title, std::string_view note, std::string_view body, bool is_wide) {
  return fmt::format("<section{}><h3>{}</h3><p class=\"note\">{}</p>\n{}</section>\n",
                     is_wide ? " class=\"wide\"" : "", title, note, body);
}

}  // namespace holdall::detail
