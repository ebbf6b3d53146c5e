// Small helpers for text that comes from users.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace memprof {

std::string lower_case(std::string_view text);
std::string_view trimmed(std::string_view text);
std::vector<std::string> split_at(std::string_view text, char separator);
std::string joined(std::span<const std::string> parts, std::string_view separator = ", ");

/// Splits at white space outside quotes, as a shell does, and expands nothing. Throws InputError,
/// naming `what`, for a quote that is not closed.
std::vector<std::string> split_words(std::string_view text, std::string_view what);

/// Orders releases, as "0.19.1", by their first two numbers.
double version_order(std::string_view version);

/// `text` as one word of a shell command, in quotes if it needs them.
std::string shell_word(std::string_view text);

/// `text` with control characters, direction overrides and invalid UTF-8 written as escapes.
std::string printable(std::string_view text);

/// Of printable(text): its characters, and how many there are.
std::u32string characters_of(std::string_view text);
int width_of(std::string_view text);
std::string_view first_characters(std::string_view text, int count);

/// `text` in quotes for a message, cut short if it is long.
std::string in_quotes(std::string_view text);

/// Those that `given` may be a slip for.
std::vector<std::string> nearest_names(std::string_view given, std::span<const std::string> valid);
/// `unknown GPU "a10"; did you mean a10g?`, or the valid names when none is near.
std::string unknown_name(std::string_view what, std::string_view given,
                         std::span<const std::string> valid);

}  // namespace memprof
