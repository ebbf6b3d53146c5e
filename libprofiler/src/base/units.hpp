// Counts and sizes, as people type and read them.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace memprof {

inline constexpr std::int64_t kib = 1024;
inline constexpr std::int64_t mib = kib * kib;
inline constexpr std::int64_t gib = mib * kib;

/// For a count that is not negative.
inline std::int64_t divide_up(std::int64_t count, std::int64_t by) { return (count + by - 1) / by; }
inline std::int64_t round_up(std::int64_t count, std::int64_t to) {
  return divide_up(count, to) * to;
}

enum class Units : std::uint8_t { binary, si };

/// "512" or "4k" (4096). Errors name `what`.
std::int64_t parse_count(std::string_view text, std::string_view what);

/// "12GiB", "1.5 GB" or "4096B". A bare 12 could mean several things, so only millions of bytes
/// need no unit.
std::int64_t parse_size(std::string_view text, std::string_view what);

/// "5%" as 0.05. The sign is required, except for 0.
double parse_percent(std::string_view text, std::string_view what);

/// "0.9" or "90%", above 0 and at most 1.
double parse_share(std::string_view text, std::string_view what);

/// "500ms", "90s", "10m" or "2h". A bare number is seconds.
std::chrono::duration<double> parse_time(std::string_view text, std::string_view what);

/// Throws InputError, naming `what`.
void check_range(std::string_view what, std::int64_t value, std::int64_t least, std::int64_t most);

/// "4k" for 4096, "1000" for 1000.
std::string format_count(std::int64_t count);

/// "1 user", "2 users".
std::string counted(std::int64_t count, std::string_view noun);

/// "7.12 GiB", "384 KiB".
std::string format_size(std::int64_t bytes, Units units = Units::binary);

/// Three significant digits, and no exponent.
std::string format_figure(double value);

constexpr double real(std::int64_t value) { return static_cast<double>(value); }

}  // namespace memprof
